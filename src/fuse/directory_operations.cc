// Listing. The kernel resumes at an offset and the meta servers after a name, so a handle remembers
// the names of its last reply. Offsets 1 and 2 follow "." and "..". Every reply is fetched afresh:
// attributes kept from an earlier one could undo what this mount has changed since.
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

// One reply to the kernel, with or without attributes.
class Listing {
 public:
  Listing(fuse_req_t request, size_t size, bool with_attributes)
      : request_(request), with_attributes_(with_attributes), bytes_(size) {}

  // About as many entries as fit, if their names are short.
  uint32_t capacity() const {
    return std::max<size_t>(1, bytes_.size() / (with_attributes_ ? 160 : 40));
  }

  // Returns whether it fitted.
  bool add(const char* name, const fuse_entry_param& entry, off_t next_offset) {
    char* next = bytes_.data() + used_;
    const size_t room = bytes_.size() - used_;
    const size_t size =
        with_attributes_ ? fuse_add_direntry_plus(request_, next, room, name, &entry, next_offset)
                         : fuse_add_direntry(request_, next, room, name, &entry.attr, next_offset);
    if (size <= room) used_ += size;
    return size <= room;
  }

  bool add_dot(const char* name, InodeId inode, off_t next_offset) {
    fuse_entry_param entry{};
    entry.attr.st_ino = raw(inode);
    entry.attr.st_mode = S_IFDIR;
    return add(name, entry, next_offset);
  }

  void send() { fuse_reply_buf(request_, bytes_.data(), used_); }

 private:
  fuse_req_t request_;
  const bool with_attributes_;
  std::vector<char> bytes_;
  size_t used_ = 0;
};

// Leaves in `handle` only the name after which the listing goes on from `offset`.
Result<> seek(fuse_req_t request, InodeId directory, DirectoryHandle& handle, off_t offset) {
  if (offset < handle.first_offset) handle = {};
  for (bool more = true;;) {
    const off_t steps =
        std::clamp<off_t>(offset - handle.first_offset, 0, std::ssize(handle.names) - 1);
    handle = {{handle.names[steps]}, handle.first_offset + steps};
    if (handle.first_offset >= offset || !more) return {};
    const wire::ListReplyT page =
        SPATE_TRY(mount_of(request).client.list(caller_of(request), directory, handle.names[0]));
    for (const auto& entry : page.entries) handle.names.push_back(entry->name);
    more = page.more;
  }
}

Result<> list(fuse_req_t request, InodeId directory, off_t offset, DirectoryHandle& handle,
              Listing& listing, bool with_attributes) {
  Mount& mount = mount_of(request);
  SPATE_TRY(seek(request, directory, handle, offset));
  const wire::ListReplyT page = SPATE_TRY(
      mount.client.list(caller_of(request), directory, handle.names[0], listing.capacity()));
  if (offset < 1 && !listing.add_dot(".", directory, 1)) return {};
  if (offset < 2 && !listing.add_dot("..", page.parent, 2)) return {};
  for (const auto& entry : page.entries) {
    const off_t next_offset = handle.first_offset + std::ssize(handle.names);
    if (!listing.add(entry->name.c_str(), to_entry(*entry->inode), next_offset)) break;
    if (with_attributes) mount.kernel_cache.on_lookup(*entry->inode);
    handle.names.push_back(entry->name);
  }
  return {};
}

template <bool WithAttributes>
void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                fuse_file_info* info) {
  Listing listing(request, size, WithAttributes);
  const Result<> listed = list(request, InodeId{inode}, offset,
                               HandleTable<DirectoryHandle>::get(*info), listing, WithAttributes);
  if (listed) return listing.send();
  // To readdir(3), ENOENT is the end of a directory that has been removed.
  reply_error(request, listed.error().code == ESTALE ? Error{ENOENT} : listed.error());
}

void on_opendir(fuse_req_t request, fuse_ino_t, fuse_file_info* info) {
  HandleTable<DirectoryHandle>& directories = mount_of(request).directories;
  directories.add(*info, std::make_unique<DirectoryHandle>());
  if (fuse_reply_open(request, info) != 0) directories.take(*info);
}

void on_releasedir(fuse_req_t request, fuse_ino_t, fuse_file_info* info) {
  mount_of(request).directories.take(*info);
  reply_status(request, {});
}

}  // namespace

// There is no fsyncdir, since every change to a directory is durable when it returns.
void add_directory_operations(fuse_lowlevel_ops& operations) {
  operations.opendir = on_opendir;
  operations.readdir = on_readdir<false>;
  operations.readdirplus = on_readdir<true>;
  operations.releasedir = on_releasedir;
}

}  // namespace spate::fuse
