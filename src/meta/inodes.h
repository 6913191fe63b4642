// Inodes and directory entries, as one transaction sees and changes them.
#pragma once

#include <cerrno>
#include <functional>
#include <map>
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
inline bool is_device(const Inode& inode) {
  return inode.kind == wire::FileKind::character_device ||
         inode.kind == wire::FileKind::block_device;
}

// Follows the clock, so that a store restored from a backup does not use an epoch a second time.
Epoch next_epoch(Epoch epoch, int64_t now_ns);

// Fails with the system's text for `code`. FileSystem adds the path.
[[nodiscard]] inline std::unexpected<Error> refuse(int code) {
  return fail({code, error_text(code)});
}

[[nodiscard]] inline std::unexpected<Error> refuse_missing(InodeId id) {
  return fail(ESTALE, "inode {} no longer exists", raw(id));
}

[[nodiscard]] inline std::unexpected<Error> refuse_outside_scope() {
  return fail(EACCES, "it lies outside the directory that the token covers");
}

// EPERM if it is sealed.
Result<> check_mutable(const Inode& inode);

// The error of a request that cannot be served yet. It reaches the client as EAGAIN, which inside
// a transaction would mean "run again at once".
inline constexpr int postponed = ERESTART;

struct Entry {
  std::string name;
  std::string record;
};

// A directory's times and links are partly kept outside its inode: they are right only after
// with_attributes().
//
// This is where seals are enforced. An inode is read with the tags of living seals only, and no
// call but save_bookkeeping() changes one that has any, or its entries or names. The same
// goes for the directories above the scope of a token.
class Inodes {
 public:
  Inodes(kv::Transaction& transaction, WallTime now)
      : transaction_(transaction), now_ns_(unix_nanoseconds(now)) {}

  kv::Transaction& transaction() const { return transaction_; }
  int64_t now_ns() const { return now_ns_; }

  // `way` leads from the top of a token's scope up to the root. It is empty for no bounds.
  void confine(std::vector<InodeId> way) { way_ = std::move(way); }
  // For a directory above the scope, the only child that may be seen. Otherwise none.
  InodeId way_down(InodeId directory) const;
  bool is_above_scope(InodeId id) const { return way_down(id) != InodeId::none; }

  Result<std::optional<Inode>> find(InodeId id);
  // ESTALE if it is gone.
  Result<Inode> load(InodeId id);
  Result<Inode> with_attributes(Inode inode);
  [[nodiscard]] Result<> save(const Inode& inode);
  // For changes that no user can see, and so no seal forbids: tags, and the progress of a cut.
  void save_bookkeeping(const Inode& inode);
  // Makes the mtime in the directory's inode count again, until its entries next change.
  void forget_modification(InodeId directory);

  Result<std::optional<Inode>> look_up(InodeId directory, std::string_view name);
  // A snapshot read: it conflicts with no change to the directory. Their inodes are prefetched.
  Result<std::vector<Entry>> entries(InodeId directory, std::string_view after, size_t limit);
  // EBADMSG if the entry or its inode is damaged or missing.
  Result<Inode> load(const Entry& entry) { return load_entry(entry.record); }
  // The same, and EBADMSG for a subdirectory that gives another parent. For work that descends,
  // which such an entry would lead into other people's files, or round a loop.
  Result<Inode> load_child(InodeId directory, const Entry& entry);
  Result<bool> is_empty(InodeId directory);
  // Visits the directory and those above it, up to the root or to one that is detached.
  Result<> climb(Inode directory, const std::function<void(const Inode&)>& visit);
  // Whether `ancestor` is `directory` or above it.
  Result<bool> contains(InodeId ancestor, Inode directory);

  // These change a directory, and leave `child` as it is.
  [[nodiscard]] Result<> add_entry(const Inode& directory, std::string_view name,
                                   const Inode& child);
  [[nodiscard]] Result<> remove_entry(const Inode& directory, std::string_view name,
                                      const Inode& child);
  // Its counters and extended attributes go with it.
  void erase(const Inode& inode);

  // A route leads through this directory or symlink.
  Result<> watch(InodeId id);
  // Voids the routes through an inode that moves, goes or changes its permissions.
  Result<> break_routes(const Inode& inode);

  // Starts a new epoch, and records that the chains have yet to be cut at the length of the file.
  // After either of these, the caller saves the file.
  void begin_cut(Inode& file);
  void end_cut(Inode& file);

 private:
  Result<> check_changeable(const Inode& inode) const;
  Result<Inode> load_entry(std::string_view stored);
  Result<> drop_dead_seals(Inode& inode);
  void note_change(InodeId directory, const Inode& child, int64_t entries_added);

  kv::Transaction& transaction_;
  const int64_t now_ns_;
  std::map<uint64_t, bool> is_seal_alive_;
  std::vector<InodeId> way_;
};

}  // namespace spate::meta
