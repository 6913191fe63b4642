#include "server/local_disk.h"

#include <cerrno>

#include "base/files.h"
#include "base/log.h"
#include "base/random.h"
#include "chunk/block_store.h"
#include "io/direct_journal.h"
#include "io/file_disk.h"
#include "kv/rocksdb/embedded_index.h"
#include "server/damaged_disks.h"
#include "server/disk_label.h"

namespace spate::server {
namespace {

constexpr size_t max_label_bytes = 64 * kib;

bool is_damage(const Error& error) { return error.code == EBADMSG || error.code == ENOENT; }

class FolderDisk final : public LocalDisk {
 public:
  explicit FolderDisk(const std::string& folder)
      : label_path_(folder + "/label"), damaged_(folder) {}

  Result<> set_up(io::EventLoop& loop, const Options& options) {
    SPATE_TRY(make_folders(options.folder));
    lock_ = SPATE_TRY(lock_folder(options.folder, "the disk in " + options.folder));
    SPATE_TRY(load_label(options.folder));
    if (const Result<> opened = open_or_replace(loop, options); !opened) {
      return fail_about(fmt::format("cannot open the disk in {}", options.folder), opened.error());
    }
    log::info("disk {:016x} in {} does its I/O by {}", raw(id_), options.folder, disk_->method());
    return {};
  }

  DiskId id() const override { return id_; }
  ClusterId cluster() const override { return cluster_; }
  chunk::ChunkStore& store() override { return *store_; }

  std::vector<DiskId> set_aside() const override { return damaged_.list(); }
  Result<> discard(DiskId disk) override { return damaged_.discard(disk); }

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
    const auto [label, has_journal] = SPATE_TRY(decode_label(*stored, label_path_));
    if (label.disk == DiskId::none) return fail(EBADMSG, "{} names no disk", label_path_);
    id_ = label.disk;
    cluster_ = label.cluster;
    unfinished_ = label.unfinished;
    has_journal_ = has_journal;
    return {};
  }

  Result<> write_label(ClusterId cluster) const {
    wire::DiskLabelT label;
    label.disk = id_;
    label.cluster = cluster;
    label.unfinished = unfinished_;
    return replace_file(label_path_, encode_label({label, has_journal_}));
  }

  Result<> open_or_replace(io::EventLoop& loop, const Options& options) {
    if (!SPATE_TRY(damaged_.is_condemned(id_))) {
      Result<> opened = open_store(loop, options);
      if (opened || !is_damage(opened.error())) return opened;
      log::error("disk {:016x} is damaged: {}", raw(id_), opened.error().message);
      journal_.reset();
      index_.reset();
      disk_.reset();
      SPATE_TRY(damaged_.condemn(id_, opened.error()));
    }
    SPATE_TRY(damaged_.move_aside(id_, SPATE_TRY(read_small_file(label_path_, max_label_bytes))));
    // Under the old id, every lost chunk would read as a hole.
    const DiskId old_id = std::exchange(id_, DiskId{unique_id()});
    unfinished_ = true;
    has_journal_ = false;
    SPATE_TRY(write_label(cluster_));
    log::error(
        "the damaged disk {:016x} has been set aside in {}, until no chain needs it; {} starts "
        "EMPTY as disk {:016x}, and is rebuilt from its peers",
        raw(old_id), damaged_.path_of(old_id), options.folder, raw(id_));
    return open_store(loop, options);
  }

  void remember_damage(const Error& cause) const {
    log::error("disk {:016x} is damaged; restart its node to have it rebuilt", raw(id_));
    if (const Result<> noted = damaged_.condemn(id_, cause); !noted) {
      log::error("cannot record the damage: {}", noted.error().message);
    }
  }

  // Files are made only until the label vouches for them. Later, one that is missing is lost.
  Result<> open_store(io::EventLoop& loop, const Options& options) {
    SPATE_TRY(damaged_.load());
    disk_ = SPATE_TRY(io::FileDisk::open(loop, {.folder = options.folder,
                                                .create = unfinished_,
                                                .use_io_uring = options.use_io_uring,
                                                .lodger = options.lodger}));
    index_ = SPATE_TRY(kv::open_embedded_index(
        {.folder = options.folder + "/index", .create = unfinished_, .post = [&loop](Task task) {
           loop.post(std::move(task));
         }}));
    journal_ = SPATE_TRY(io::open_direct_journal(
        loop,
        {.folder = options.folder, .create = !has_journal_, .use_io_uring = options.use_io_uring}));
    unfinished_ = false;
    if (!std::exchange(has_journal_, true)) SPATE_TRY(write_label(cluster_));
    // Last, because once the store has posted a task nothing may be destroyed while the loop runs.
    store_ = SPATE_TRY(chunk::open_block_store(
        loop, *disk_, *index_, *journal_,
        {.capacity_bytes = options.capacity_bytes,
         .on_damage = [this](const Error& cause) { remember_damage(cause); }}));
    return {};
  }

  const std::string label_path_;
  DamagedDisks damaged_;
  DiskId id_ = DiskId::none;
  ClusterId cluster_ = ClusterId::none;
  bool unfinished_ = false;
  bool has_journal_ = false;
  FileDescriptor lock_;
  std::unique_ptr<io::FileDisk> disk_;
  std::unique_ptr<kv::Index> index_;
  std::unique_ptr<io::JournalFile> journal_;
  std::unique_ptr<chunk::ChunkStore> store_;
};

}  // namespace

Result<std::unique_ptr<LocalDisk>> LocalDisk::open(io::EventLoop& loop, Options options) {
  auto disk = std::make_unique<FolderDisk>(options.folder);
  SPATE_TRY(disk->set_up(loop, options));
  return disk;
}

}  // namespace spate::server
