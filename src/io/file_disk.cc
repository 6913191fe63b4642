#include "io/file_disk.h"

#include <cerrno>
#include <map>

#include "base/thread_pool.h"
#include "io/disk_engine.h"
#include "io/fan_in.h"
#include "io/segment_files.h"

namespace spate::io {
namespace {

// The bytes [offset, offset + length) of `parts` laid end to end.
std::vector<Buffer> slice_parts(const std::vector<Buffer>& parts, size_t offset, size_t length) {
  std::vector<Buffer> slices;
  for (const Buffer& part : parts) {
    const size_t skipped = std::min(offset, part.size());
    const size_t taken = std::min(length, part.size() - skipped);
    if (taken > 0) slices.push_back(part.slice(skipped, taken));
    offset -= skipped;
    length -= taken;
  }
  return slices;
}

class SegmentedDisk final : public FileDisk {
 public:
  SegmentedDisk(EventLoop& loop, const Options& options)
      : loop_(loop), lodger_(options.lodger), files_(options.folder, options.segment_bytes) {}

  Result<> set_up(const Options& options) {
    SPATE_TRY(files_.load(options.create));
    engine_name_ = "threads";
    if (options.use_io_uring) {
      Result<std::unique_ptr<DiskEngine>> uring = make_uring_engine(loop_);
      engine_name_ = uring ? "io_uring" : fmt::format("threads ({})", uring.error().message);
      if (uring) engine_ = *std::move(uring);
    }
    if (!engine_) engine_ = make_thread_engine(loop_);
    return {};
  }

  std::string method() const override {
    return engine_name_ + (files_[0].direct ? ", direct" : ", through the page cache");
  }

  void read(uint64_t offset, Buffer into, Callback<> done) override {
    const SegmentRange first = files_.first_part(offset, into.size());
    if (first.length == into.size()) {
      return start(
          first,
          {.kind = FileOperation::Kind::read, .into = std::move(into), .done = std::move(done)});
    }
    FanIn both(loop_, std::move(done));
    read(offset, into.slice(0, first.length), both.branch());
    read(offset + first.length, into.slice(first.length, into.size() - first.length),
         both.branch());
  }

  void write(uint64_t offset, std::vector<Buffer> parts, Callback<> done) override {
    size_t length = 0;
    for (const Buffer& part : parts) length += part.size();
    FanIn all(loop_, noting_change(offset, length, std::move(done)));
    size_t position = 0;
    for (const SegmentRange& range : files_.split(offset, length)) {
      start(range, {.kind = FileOperation::Kind::write,
                    .parts = slice_parts(parts, position, range.length),
                    .done = all.branch()});
      position += range.length;
    }
  }

  void sync(Callback<> done) override {
    // A segment stays listed until a sync of it has finished, so that an overlapping sync does
    // not take it for clean.
    FanIn all(loop_, [this, covered = changes_, done = std::move(done)](Result<> result) mutable {
      if (result) std::erase_if(unsynced_, [&](const auto& s) { return s.second <= covered; });
      done(std::move(result));
    });
    for (const auto& [segment, last_change] : unsynced_) {
      start({.segment = segment}, {.kind = FileOperation::Kind::sync, .done = all.branch()});
    }
  }

  void reserve(uint64_t offset, uint64_t length, Callback<> done) override {
    Task take = [this, offset, length, done = std::move(done)]() mutable {
      resize(&SegmentFiles::reserve, offset, length,
             noting_change(offset, length, std::move(done)));
    };
    if (lodger_ == nullptr) return take();
    lodger_->make_way(length, std::move(take));
  }

  void discard(uint64_t offset, uint64_t length, Callback<> done) override {
    resize(&SegmentFiles::discard, offset, length, std::move(done));
  }

  uint64_t size_bytes() const override { return files_.size_bytes(); }
  uint64_t room_bytes() const override {
    return files_.room_bytes() + (lodger_ != nullptr ? lodger_->held_bytes() : 0);
  }
  Result<> check_present(uint64_t offset, uint64_t length) const override {
    return files_.check_present(offset, length);
  }

 private:
  void start(const SegmentRange& range, FileOperation operation) {
    if (range.segment >= files_.count()) {
      return loop_.post([done = std::move(operation.done), range]() mutable {
        done(fail(EIO, "the disk has no data file number {}", range.segment));
      });
    }
    operation.file = &files_[range.segment];
    operation.offset = range.offset;
    engine_->start(std::move(operation));
  }

  Callback<> noting_change(uint64_t offset, uint64_t length, Callback<> done) {
    return [this, offset, length, done = std::move(done)](Result<> result) mutable {
      if (result) {
        for (const SegmentRange& range : files_.split(offset, length)) {
          unsynced_[range.segment] = ++changes_;
        }
      }
      done(std::move(result));
    };
  }

  void resize(Result<> (SegmentFiles::*change)(uint64_t, uint64_t), uint64_t offset,
              uint64_t length, Callback<> done) {
    resizer_.post([this, change, offset, length, done = std::move(done)]() mutable {
      loop_.post([result = (files_.*change)(offset, length), done = std::move(done)]() mutable {
        done(std::move(result));
      });
    });
  }

  EventLoop& loop_;
  Lodger* const lodger_;
  SegmentFiles files_;
  uint64_t changes_ = 0;
  std::map<size_t, uint64_t> unsynced_;  // The number of each segment's last change.
  std::string engine_name_;
  std::unique_ptr<DiskEngine> engine_;
  ThreadPool resizer_{"disk-space", 1};
};

}  // namespace

Result<std::unique_ptr<FileDisk>> FileDisk::open(EventLoop& loop, const Options& options) {
  auto disk = std::make_unique<SegmentedDisk>(loop, options);
  SPATE_TRY(disk->set_up(options));
  return disk;
}

}  // namespace spate::io
