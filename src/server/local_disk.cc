#include "server/local_disk.h"

#include <cerrno>

#include "base/files.h"
#include "base/log.h"
#include "base/random.h"
#include "chunk/block_store.h"
#include "io/file_disk.h"
#include "kv/rocksdb/embedded_index.h"
#include "wire/chunk_records_generated.h"
#include "wire/codec.h"

namespace spate::server {
namespace {

constexpr size_t max_label_bytes = 64 * kib;

class FolderDisk final : public LocalDisk {
 public:
  explicit FolderDisk(const std::string& folder) : label_path_(folder + "/label") {}

  Result<> set_up(io::EventLoop& loop, const Options& options) {
    SPATE_TRY(make_folders(options.folder));
    lock_ = SPATE_TRY(lock_folder(options.folder, "the disk in " + options.folder));
    SPATE_TRY(load_label(options.folder));
    if (const Result<> opened = open_store(loop, options); !opened) {
      return fail_about(fmt::format("cannot open the disk in {}", options.folder), opened.error());
    }
    log::info("disk {:016x} in {} does its I/O by {}", raw(id_), options.folder, disk_->method());
    return {};
  }

  DiskId id() const override { return id_; }
  ClusterId cluster() const override { return cluster_; }
  chunk::ChunkStore& store() override { return *store_; }

  Result<> join(ClusterId cluster) override {
    if (cluster == cluster_) return {};
    if (cluster_ != ClusterId::none) {
      return fail(EINVAL, "{} says that the disk belongs to another cluster, {:016x}", label_path_,
                  raw(cluster_));
    }
    SPATE_TRY(write_label(cluster));
    cluster_ = cluster;
    return {};
  }

 private:
  Result<> load_label(const std::string& folder) {
    const Result<std::string> stored = read_small_file(label_path_, max_label_bytes);
    if (!stored) {
      if (stored.error().code != ENOENT) return fail(stored.error());
      // A crash while the first label is being written leaves its draft.
      if (!SPATE_TRY(is_vacant_folder(folder, "label.new"))) {
        return fail(ENOTEMPTY, "{} is not empty and has no disk label; use an empty folder",
                    folder);
      }
      id_ = DiskId{unique_id()};
      unfinished_ = true;
      return write_label(ClusterId::none);
    }
    const auto label = SPATE_TRY(wire::decode_record<wire::DiskLabelT>(*stored, label_path_));
    if (label.disk == DiskId::none) return fail(EBADMSG, "{} names no disk", label_path_);
    id_ = label.disk;
    cluster_ = label.cluster;
    unfinished_ = label.unfinished;
    return {};
  }

  Result<> write_label(ClusterId cluster) const {
    wire::DiskLabelT label;
    label.disk = id_;
    label.cluster = cluster;
    label.unfinished = unfinished_;
    return replace_file(label_path_, wire::encode_record(label));
  }

  // Files are made only under an unfinished label. Later, one that is missing has been lost.
  Result<> open_store(io::EventLoop& loop, const Options& options) {
    disk_ = SPATE_TRY(io::FileDisk::open(
        loop,
        {.folder = options.folder, .create = unfinished_, .use_io_uring = options.use_io_uring}));
    index_ = SPATE_TRY(kv::open_embedded_index(
        {.folder = options.folder + "/index", .create = unfinished_, .post = [&loop](Task task) {
           loop.post(std::move(task));
         }}));
    if (std::exchange(unfinished_, false)) SPATE_TRY(write_label(cluster_));
    // Last, because once the store has posted a task nothing may be destroyed while the loop runs.
    store_ = SPATE_TRY(
        chunk::open_block_store(loop, *disk_, *index_, {.capacity_bytes = options.capacity_bytes}));
    return {};
  }

  const std::string label_path_;
  DiskId id_ = DiskId::none;
  ClusterId cluster_ = ClusterId::none;
  bool unfinished_ = false;
  FileDescriptor lock_;
  std::unique_ptr<io::FileDisk> disk_;
  std::unique_ptr<kv::Index> index_;
  std::unique_ptr<chunk::ChunkStore> store_;
};

}  // namespace

Result<std::unique_ptr<LocalDisk>> LocalDisk::open(io::EventLoop& loop, Options options) {
  auto disk = std::make_unique<FolderDisk>(options.folder);
  SPATE_TRY(disk->set_up(loop, options));
  return disk;
}

}  // namespace spate::server
