// The records of directories that are linked to buckets, and of their files' objects.
#pragma once

#include <optional>
#include <vector>

#include "meta/inodes.h"
#include "meta/permissions.h"
#include "wire/bucket.h"

namespace spate::meta {

using Link = wire::LinkRecordT;
using Object = wire::ObjectRecordT;

inline bool is_link_top(const Inode& inode) { return inode.bucket_link == inode.id; }

// ESTALE if it is gone.
Result<Link> load_link(kv::Transaction& transaction, InodeId link);
// EPERM unless the caller is root or owns the link's directory.
Result<> check_link_owner(Inodes& inodes, const Caller& caller, InodeId link);

Result<std::optional<wire::KeyRecordT>> read_key(kv::Transaction& transaction, InodeId link,
                                                 std::string_view key);
void write_key(kv::Transaction& transaction, InodeId link, std::string_view key,
               const wire::KeyRecordT& record);

Result<std::optional<Object>> read_object(kv::Transaction& transaction, const Inode& file);
// The same, but only if it is that of this key.
Result<std::optional<Object>> read_object(kv::Transaction& transaction, const Inode& file,
                                          InodeId link, std::string_view key);
void write_object(kv::Transaction& transaction, InodeId file, const Object& object);
// After either of these, the caller saves the file.
void bind_object(kv::Transaction& transaction, Inode& file, InodeId link, const Object& object);
void forget_object(kv::Transaction& transaction, Inode& file);

// Shuts out every grant so far. The caller saves the file.
void start_epoch(Inodes& inodes, Inode& file);
// For a file whose object has changed or gone. If its release has dropped nothing yet, it becomes
// ordinary again, and is saved.
bool undo_release(Inodes& inodes, Inode& file, const Object& object);

// What lies at the key's path, with no symlink followed, and the directory that holds it.
struct AtKey {
  Inode directory;
  std::string name;
  Inode inode;
};
Result<std::optional<AtKey>> find_at_key(Inodes& inodes, InodeId link, std::string_view key);

// Removes the links whose directories and files are all gone, with their secrets. Gives those whose
// policies are due.
Result<std::vector<InodeId>> review_links(kv::Store& store, WallTime now);

}  // namespace spate::meta
