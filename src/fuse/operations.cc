#include "fuse/operations.h"

#include "base/checksum.h"
#include "base/log.h"
#include "client/posix_mode.h"
#include "client/sealed_trees.h"

namespace spate::fuse {
namespace {

timespec to_timespec(int64_t nanoseconds) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(Duration(nanoseconds));
  const int64_t rest = nanoseconds % std::nano::den;
  return {seconds.count(), rest < 0 ? rest + std::nano::den : rest};
}

bool holds(Mount& mount, SealId seal) {
  return seal != SealId::none && mount.client.sealed_trees().lend(seal, 1ms) > 0s;
}

SealId best_seal(Mount& mount, const wire::InodeT& inode) {
  if (inode.seals.empty()) return SealId::none;
  for (const uint64_t seal : std::span(inode.seals).subspan(1)) {
    if (holds(mount, SealId{seal})) return SealId{seal};
  }
  return SealId{inode.seals.front()};
}

}  // namespace

Mount& mount_of(fuse_req_t request) { return *static_cast<Mount*>(fuse_req_userdata(request)); }

FileHandle& handle_of(const fuse_file_info* info) { return HandleTable<FileHandle>::get(*info); }

pid_t thread_of(fuse_req_t request) { return fuse_req_ctx(request)->pid; }

wire::CallerT caller_of(fuse_req_t request) {
  const fuse_ctx* context = fuse_req_ctx(request);
  wire::CallerT caller;
  caller.uid = context->uid;
  caller.gid = context->gid;
  caller.checked = true;
  return caller;
}

Result<> check_may_make(fuse_req_t request) {
  const uid_t maker = fuse_req_ctx(request)->uid;
  if (maker == mount_of(request).token_uid.value_or(maker) || maker == geteuid()) return {};
  return fail({EACCES});
}

struct stat to_stat(const wire::InodeT& inode) {
  struct stat status{};
  status.st_ino = raw(inode.id);
  status.st_mode = client::posix_mode(inode);
  status.st_nlink = inode.links;
  status.st_uid = inode.uid;
  status.st_gid = inode.gid;
  status.st_rdev = inode.device;
  status.st_size = static_cast<off_t>(inode.length);
  status.st_blocks = static_cast<blkcnt_t>(round_up(inode.allocated_bytes, block_bytes) / 512);
  // Programs size their buffers by it: large enough to spare calls, small enough for a seek.
  status.st_blksize = 128 * kib;
  status.st_atim = to_timespec(inode.atime_ns);
  status.st_mtim = to_timespec(inode.mtime_ns);
  status.st_ctim = to_timespec(inode.ctime_ns);
  return status;
}

uint64_t free_bytes(const wire::StatusReplyT& cluster) {
  return cluster.capacity_bytes - std::min(cluster.capacity_bytes, cluster.used_bytes);
}

client::Location with_seal(Mount& mount, client::Location location) {
  location.seal = mount.kernel_cache.seal_of(location.at);
  return location;
}

bool is_sealed(Mount& mount, InodeId inode) {
  return holds(mount, mount.kernel_cache.seal_of(inode));
}

Loan borrow(Mount& mount, InodeId inode) {
  Loan loan{current_time(), mount.kernel_cache.seal_of(inode)};
  if (loan.seal != SealId::none) {
    loan.length = mount.client.sealed_trees().lend(loan.seal, Loan::wanted);
  }
  return loan;
}

fuse_entry_param hand_out(Mount& mount, const client::Location& name, const wire::InodeT& inode,
                          const Loan& loan) {
  const TimePoint now = current_time();
  mount.kernel_cache.on_lookup(inode, loan.asked_at, best_seal(mount, inode));
  if (inode.kind == wire::FileKind::directory) mount.directory_places.on_placed(inode.id, name);
  // A name that is lent cannot change, so no request will have to check it.
  const std::optional<double> lent = loan.seconds_left(inode, now);
  const bool cached = lent || mount.cached_names.admit(inode, name, now);
  const double seconds = lent.value_or(cache_seconds);
  return {.ino = raw(inode.id),
          .attr = to_stat(inode),
          .attr_timeout = seconds,
          .entry_timeout = cached ? seconds : 0};
}

double hand_out_attributes(Mount& mount, const wire::InodeT& inode, const Loan& loan) {
  mount.kernel_cache.on_attributes(inode, loan.asked_at, best_seal(mount, inode));
  return loan.seconds_left(inode, current_time()).value_or(cache_seconds);
}

void reply_entry(fuse_req_t request, const client::Location& name, Result<wire::InodeT> outcome,
                 const Loan& loan) {
  Mount& mount = mount_of(request);
  const Result<wire::InodeT> inode = unless_removed(mount, raw(name.at), std::move(outcome));
  if (!inode) return reply_error(request, inode.error());
  const fuse_entry_param entry = hand_out(mount, name, *inode, loan);
  if (fuse_reply_entry(request, &entry) != 0) mount.kernel_cache.on_forget(inode->id, 1);
}

std::unexpected<Error> send_back(fuse_req_t request, InodeId inode) {
  mount_of(request).retries.expect(thread_of(request), inode);
  return fail(ESTALE, "a cached name of inode {} is out of date", raw(inode));
}

void refresh_kernel_cache(Mount& mount, const wire::InodeT& inode) {
  const KernelCache::Staleness stale = mount.kernel_cache.on_open(inode);
  if (!stale.attributes && !stale.pages) return;
  fuse_lowlevel_notify_inval_inode(mount.session, raw(inode.id), stale.pages ? 0 : -1, 0);
  mount.kernel_cache.on_attributes_discarded(inode.id, inode.data_version);
  mount.kernel_cache.on_pages_discarded(inode.id, inode.data_version);
}

// The kernel writes a dirty page before it discards it.
void fetch_dirty_pages(Mount& mount, InodeId inode) {
  fuse_lowlevel_notify_inval_inode(mount.session, raw(inode), 0, 0);
}

std::unordered_set<InodeId> mappable_files(Mount& mount) {
  std::unordered_set<InodeId> inodes;
  mount.files.for_each([&inodes](const FileHandle& handle) {
    if (handle.mappable) inodes.insert(handle.inode);
  });
  return inodes;
}

// The application sees only the errno, so the cause of an EIO has to be in the log.
void reply_error(fuse_req_t request, const Error& error) {
  if (error.code == EIO) log::error("{}", error.message);
  fuse_reply_err(request, error.code);
}

void reply_status(fuse_req_t request, const Result<>& result) {
  if (!result) return reply_error(request, result.error());
  fuse_reply_err(request, 0);
}

}  // namespace spate::fuse
