// What the handlers of the kernel's requests share. They run on libfuse's threads and may block
// there; only reads are answered later, from the client's threads.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "client/buffered_file.h"
#include "client/client.h"
#include "fuse/handle_table.h"
#include "fuse/kernel_cache.h"
#include "fuse/libfuse.h"
#include "fuse/reopenings.h"

namespace spate::fuse {

// How long the kernel may keep a name or attributes. Absent names it never keeps.
inline constexpr double cache_seconds = 1;

struct FileHandle {
  client::BufferedFile file;
  bool writable = false;
  bool appending = false;
  // Not zero while the open's discarding of pages older than this version is unconfirmed.
  std::atomic<uint64_t> discarding_for = 0;
};

// The names last returned, after the one that came before them; and that one's offset.
struct DirectoryHandle {
  std::vector<std::string> names{""};
  off_t first_offset = 2;
};

struct Mount {
  client::Client& client;
  fuse_session* session = nullptr;
  KernelCache kernel_cache;
  HandleTable<FileHandle> files;
  HandleTable<DirectoryHandle> directories;
  std::atomic<size_t> reads_under_way = 0;
  Reopenings reopenings;
  // Before Linux 6.6, a write that bypasses the page cache leaves stale pages in it.
  bool direct_writes_discard_pages = false;
};

void add_name_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_directory_operations(fuse_lowlevel_ops& operations);

// Once no more requests come: stores what is buffered, and waits for the reads under way.
Result<> close_files(Mount& mount);

Mount& mount_of(fuse_req_t request);
wire::CallerT caller_of(fuse_req_t request);
struct stat to_stat(const wire::InodeT& inode);
fuse_entry_param to_entry(const wire::InodeT& inode);

void reply_error(fuse_req_t request, const Error& error);
void reply_status(fuse_req_t request, const Result<>& result);
void reply_entry(fuse_req_t request, const Result<wire::InodeT>& inode);

}  // namespace spate::fuse
