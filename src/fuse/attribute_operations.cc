// Requests about the attributes of inodes, and of the file system.
#include <sys/statvfs.h>

#include <limits>

#include "base/checksum.h"
#include "fuse/lock_operations.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

// There is no limit, but programs take zero to mean that none can be made. This fits in 32 bits.
constexpr uint64_t nominal_free_inodes = uint64_t{1} << 31;

// Times outside the years 1678 to 2262 are clamped, as other file systems clamp theirs.
int64_t to_nanoseconds(const timespec& time) {
  constexpr int64_t max_seconds = std::numeric_limits<int64_t>::max() / std::nano::den - 1;
  return std::clamp<int64_t>(time.tv_sec, -max_seconds, max_seconds) * std::nano::den +
         time.tv_nsec;
}

void reply_attributes(fuse_req_t request, const Result<wire::InodeT>& inode, const Loan& loan) {
  if (!inode) return reply_error(request, inode.error());
  const struct stat status = to_stat(*inode);
  fuse_reply_attr(request, &status, hand_out_attributes(mount_of(request), *inode, loan));
}

bool try_answer_after_create(fuse_req_t request, InodeId directory) {
  const TimePoint since = current_time() - cache_lifetime;
  const auto known = mount_of(request).kernel_cache.take_after_create(directory, since);
  if (!known) return false;
  const struct stat status = to_stat(known->inode);
  fuse_reply_attr(request, &status, to_seconds(known->learned_at - since));
  return true;
}

// The kernel gives `info` when it asks for its own sake, before a read, and not for fstat().
Result<> settle_open_file(Mount& mount, InodeId id, const fuse_file_info* info) {
  if (info != nullptr) return check_locks(mount, raw(id), *info);
  // Buffered writes would move the mtime later, and git or make would take that for a new change.
  // Their failure is for the writer to hear of.
  if (const auto file = mount.client.find_open(id); file && !file->is_flushed()) {
    RequestLoop::step_aside();
    std::ignore = file->flush();
  }
  return {};
}

void on_getattr(fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  const InodeId id{number};
  mount.directory_places.hold_retry(thread_of(request));
  if (try_answer_after_create(request, id)) return;
  const Result<> settled = settle_open_file(mount, id, info);
  if (!settled) return reply_error(request, settled.error());

  const Loan loan = borrow(mount, id);
  mount.client.stat(
      caller_of(request), {.at = id, .seal = loan.seal}, false,
      [late = mount.late_replies.expect(), &mount, request, id, loan](Result<wire::InodeT> inode) {
        // Only open regular files are kept from being reclaimed, but any inode can have a
        // descriptor.
        if (!inode && inode.error().code == ESTALE) {
          if (auto removed = mount.kernel_cache.as_removed(id)) inode = *std::move(removed);
        }
        reply_attributes(request, inode, loan);
      });
}

wire::ChangeRequestT to_changes(const struct stat& status, int fields) {
  const auto has = [fields](int field) { return (fields & field) != 0; };
  wire::ChangeRequestT changes;
  if (has(FUSE_SET_ATTR_MODE)) changes.mode = status.st_mode & ALLPERMS;
  if (has(FUSE_SET_ATTR_UID)) changes.uid = status.st_uid;
  if (has(FUSE_SET_ATTR_GID)) changes.gid = status.st_gid;
  if (has(FUSE_SET_ATTR_SIZE)) changes.length = static_cast<uint64_t>(status.st_size);
  changes.atime_now = has(FUSE_SET_ATTR_ATIME_NOW);
  changes.mtime_now = has(FUSE_SET_ATTR_MTIME_NOW);
  if (has(FUSE_SET_ATTR_ATIME) && !changes.atime_now) {
    changes.atime_ns = to_nanoseconds(status.st_atim);
  }
  if (has(FUSE_SET_ATTR_MTIME) && !changes.mtime_now) {
    changes.mtime_ns = to_nanoseconds(status.st_mtim);
  }
  return changes;
}

void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat* status, int fields,
                fuse_file_info* info) {
  Mount& mount = mount_of(request);
  if (info != nullptr && (fields & FUSE_SET_ATTR_SIZE) != 0) {
    const Result<> usable = check_locks(mount, inode, *info);
    if (!usable) return reply_error(request, usable.error());
  }
  const Loan ordinary{current_time()};
  Result<wire::InodeT> changed =
      mount.client.change(caller_of(request), {InodeId{inode}}, to_changes(*status, fields));
  reply_attributes(request, unless_removed(mount, inode, std::move(changed)), ordinary);
}

// Of the limits that cover a place, the one with the least room left is the one to report.
struct Allowance {
  uint64_t total = 0;
  uint64_t free = 0;
  bool from_quota = false;

  void narrow(uint64_t limit, uint64_t used) {
    if (limit == 0) return;
    const uint64_t room = limit - std::min(limit, used);
    const bool is_tightest = !std::exchange(from_quota, true) || room < free;
    free = std::min(free, room);
    // Room that the cluster lacks is left out, or it would show as used.
    if (is_tightest) total = limit - (room - free);
  }
};

Result<struct statvfs> get_figures(fuse_req_t request, InodeId inode) {
  client::Client& client = mount_of(request).client;
  Result<wire::UsageReplyT> usage = client.usage(caller_of(request), {inode});
  if (!usage && usage.error().code == ESTALE) usage = client.usage(caller_of(request), {});
  if (!usage) return fail(usage.error());
  const wire::StatusReplyT cluster = SPATE_TRY(client.status());

  Allowance bytes{cluster.capacity_bytes, free_bytes(cluster)};
  const uint64_t used_inodes = usage->trees.empty() ? 0 : usage->trees.back()->inodes;
  Allowance inodes{used_inodes + nominal_free_inodes, nominal_free_inodes};
  for (const auto& tree : usage->trees) {
    bytes.narrow(tree->max_bytes, tree->bytes);
    inodes.narrow(tree->max_inodes, tree->inodes);
  }
  struct statvfs figures{};
  figures.f_bsize = figures.f_frsize = block_bytes;
  figures.f_blocks = bytes.total / block_bytes;
  figures.f_bfree = figures.f_bavail = bytes.free / block_bytes;
  figures.f_files = inodes.total;
  figures.f_ffree = figures.f_favail = inodes.free;
  figures.f_namemax = wire::max_name_bytes;
  return figures;
}

void on_statfs(fuse_req_t request, fuse_ino_t inode) {
  const Result<struct statvfs> figures = get_figures(request, InodeId{inode});
  if (!figures) return reply_error(request, figures.error());
  fuse_reply_statfs(request, &*figures);
}

}  // namespace

void add_attribute_operations(fuse_lowlevel_ops& operations) {
  operations.getattr = on_getattr;
  operations.setattr = on_setattr;
  operations.statfs = on_statfs;
}

}  // namespace spate::fuse
