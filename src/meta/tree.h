// Inodes and directory entries, as one transaction sees and changes them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kv/store.h"
#include "wire/meta.h"

namespace spate::meta {

using Inode = wire::InodeT;

inline bool is_file(const Inode& inode) { return inode.kind == wire::FileKind::file; }
inline bool is_directory(const Inode& inode) { return inode.kind == wire::FileKind::directory; }
inline bool is_symlink(const Inode& inode) { return inode.kind == wire::FileKind::symlink; }

// Follows the clock, so that a store restored from a backup does not use an epoch a second time.
Epoch next_epoch(Epoch epoch, int64_t now_ns);

// Fails with the system's text for `code`. FileSystem adds the path.
[[nodiscard]] inline std::unexpected<Error> refuse(int code) {
  return fail({code, error_text(code)});
}

// A directory's times and links are partly kept outside its inode: they are right only after
// with_attributes().
class Tree {
 public:
  Tree(kv::Transaction& transaction, WallTime now)
      : transaction_(transaction), now_ns_(unix_nanoseconds(now)) {}

  int64_t now_ns() const { return now_ns_; }

  Result<std::optional<Inode>> find(InodeId id);
  // ESTALE if it is gone.
  Result<Inode> load(InodeId id);
  Result<Inode> with_attributes(Inode inode);
  void save(const Inode& inode);
  // Makes the mtime in the directory's inode count again, until its entries next change.
  void forget_modification(InodeId directory);

  Result<std::optional<Inode>> look_up(InodeId directory, std::string_view name);
  Result<std::vector<std::unique_ptr<wire::ListEntryT>>> list(InodeId directory,
                                                              std::string_view after, size_t limit);
  Result<bool> is_empty(InodeId directory);
  // Whether `ancestor` is `directory` or above it.
  Result<bool> contains(InodeId ancestor, Inode directory);

  // These change a directory, and leave `child` as it is.
  void add_entry(InodeId directory, std::string_view name, const Inode& child);
  void remove_entry(InodeId directory, std::string_view name, const Inode& child);
  // For an inode that has lost a name. A file without any becomes an orphan; other kinds go.
  void drop_link(Inode inode);
  void erase(const Inode& inode);

  // Starts a new epoch, and records that the chains have yet to be cut at the length of the file.
  // After either of these, the caller saves the file.
  void begin_cut(Inode& file);
  void end_cut(Inode& file);

 private:
  Result<Inode> load_entry(std::string_view stored);
  void note_change(InodeId directory, const Inode& child, int64_t entries_added);

  kv::Transaction& transaction_;
  const int64_t now_ns_;
};

}  // namespace spate::meta
