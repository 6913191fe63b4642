// What the handlers of the kernel's requests share. They run on the threads of a RequestLoop, and
// may block there. The commonest requests are answered later from the client's threads, which must
// never block: the rare cases that have to are passed on to the mount's helpers.
#pragma once

#include <atomic>
#include <unordered_set>
#include <variant>

#include "base/thread_pool.h"
#include "client/buffered_file.h"
#include "client/client.h"
#include "fuse/cached_names.h"
#include "fuse/directory_places.h"
#include "fuse/handle_table.h"
#include "fuse/kernel_cache.h"
#include "fuse/late_replies.h"
#include "fuse/libfuse.h"
#include "fuse/list_positions.h"
#include "fuse/loan.h"
#include "fuse/lock_waits.h"
#include "fuse/request_loop.h"
#include "fuse/retries.h"

namespace spate::fuse {

struct FileHandle {
  client::BufferedFile file;
  InodeId inode = InodeId::none;
  bool writable = false;
  bool appending = false;
  bool synchronous = false;
  // It could be behind a shared mapping that is written to.
  bool mappable = false;
  // Not zero while the open's discarding of pages older than this version is unconfirmed.
  std::atomic<uint64_t> discarding_for = 0;
};

using DirectoryHandle = std::variant<ListPositions, CountedPositions>;

struct Mount {
  client::Client& client;
  // With a token, the user who owns whatever is made.
  std::optional<uid_t> token_uid;
  fuse_session* session = nullptr;
  KernelCache kernel_cache;
  CachedNames cached_names;
  DirectoryPlaces directory_places;
  HandleTable<FileHandle> files;
  HandleTable<DirectoryHandle> directories;
  LateReplies late_replies;
  Retries retries;
  // Before Linux 6.6, a write that bypasses the page cache leaves stale pages in it.
  bool direct_writes_discard_pages = false;
  // Before Linux 5.10, asking which call a thread is in can deadlock with its execve().
  bool may_inspect_callers = false;
  LockWaits lock_waits{*this};
  ThreadPool helpers{"spate-helper", 32};
};

void add_lookup_operations(fuse_lowlevel_ops& operations);
void add_name_operations(fuse_lowlevel_ops& operations);
void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_extended_attribute_operations(fuse_lowlevel_ops& operations);
void add_range_operations(fuse_lowlevel_ops& operations);
void add_open_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_directory_operations(fuse_lowlevel_ops& operations);

// Once every request has been answered: stores what is buffered.
Result<> close_files(Mount& mount);

// Drops the kernel's attributes and pages of the file, if they are older than `inode`. This waits
// for the kernel's reads and writes of those pages, so it must not run on the client's threads, nor
// in a request that holds a page.
void refresh_kernel_cache(Mount& mount, const wire::InodeT& inode);

// Makes the kernel send what has been stored through shared mappings. It waits likewise.
void fetch_dirty_pages(Mount& mount, InodeId inode);
// The files that could have any such pages.
std::unordered_set<InodeId> mappable_files(Mount& mount);

// Removes the file's capabilities, as a write must.
Result<> drop_capability(fuse_req_t request, const wire::InodeT& file);

// Fails with ESTALE, so that the kernel looks the names of its call up again and retries it.
std::unexpected<Error> send_back(fuse_req_t request, InodeId inode);
// Sends the request back if it may have come by a cached name that no longer means the inode.
Result<> check_cached_name(fuse_req_t request, InodeId inode);

inline TimePoint current_time() { return std::chrono::steady_clock::now(); }

// The servers say ESTALE of an inode that is gone. The kernel's retry helps only if it came by a
// cached name; from a descriptor or a working directory, the answer is ENOENT.
template <class T>
Result<T> unless_removed(Mount& mount, fuse_ino_t inode, Result<T> result) {
  if (!result && result.error().code == ESTALE &&
      !mount.cached_names.find(InodeId{inode}, current_time())) {
    result.error().code = ENOENT;
  }
  return result;
}

Mount& mount_of(fuse_req_t request);
FileHandle& handle_of(const fuse_file_info* info);
wire::CallerT caller_of(fuse_req_t request);
// Else any user of the host could leave a set-user-id file of the token's user.
Result<> check_may_make(fuse_req_t request);
pid_t thread_of(fuse_req_t request);
struct stat to_stat(const wire::InodeT& inode);
uint64_t free_bytes(const wire::StatusReplyT& cluster);

// With the seal that its directory has, so that the client can answer from a manifest.
client::Location with_seal(Mount& mount, client::Location location);
// Whether the inode is sealed now, and so still has the attributes that it was last seen with.
bool is_sealed(Mount& mount, InodeId inode);
// For an answer about the inode, or about the names in it.
Loan borrow(Mount& mount, InodeId inode);

// These take note that the kernel is about to learn of the inode: under this name, or just of its
// attributes, which it may keep for the seconds returned.
fuse_entry_param hand_out(Mount& mount, const client::Location& name, const wire::InodeT& inode,
                          const Loan& loan = {current_time()});
double hand_out_attributes(Mount& mount, const wire::InodeT& inode,
                           const Loan& loan = {current_time()});

void reply_entry(fuse_req_t request, const client::Location& name, Result<wire::InodeT> outcome,
                 const Loan& loan = {current_time()});
void reply_error(fuse_req_t request, const Error& error);
void reply_status(fuse_req_t request, const Result<>& result);

}  // namespace spate::fuse
