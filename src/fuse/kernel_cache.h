// What the kernel may have cached of each inode: so that an open can discard just what has gone out
// of date, and so that some requests can be answered from what it was last told. It has an entry
// for as long as the kernel has the inode. Thread-safe.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "wire/meta.h"

namespace spate::fuse {

class KernelCache {
 public:
  struct Staleness {
    bool attributes = false;
    bool pages = false;
  };

  // Call these before the reply that carries the attributes. `seal` is one of the inode's.
  void on_lookup(const wire::InodeT& inode, TimePoint asked_at, SealId seal = SealId::none);
  void on_attributes(const wire::InodeT& inode, TimePoint asked_at, SealId seal = SealId::none);
  SealId seal_of(InodeId inode);
  // Returns whether the kernel has let go of the inode.
  bool on_forget(InodeId inode, uint64_t lookups);
  // The kernel holds bytes, and perhaps a length, that were never stored.
  void on_lost_write(InodeId inode);

  // What must be discarded before the opener sees the file as `inode` has it. That takes time,
  // during which other opens must not trust the cache, so each is reported when it is done.
  Staleness on_open(const wire::InodeT& inode);
  void on_attributes_discarded(InodeId inode, uint64_t data_version);
  void on_pages_discarded(InodeId inode, uint64_t data_version);

  // Whether the file is longer than the kernel was last told.
  bool has_grown(const wire::InodeT& file);

  // Whether the kernel may keep the listing that it has: only one made under the same seal.
  bool on_open_directory(InodeId directory, SealId seal);
  // Whether a name has been looked up in the directory since it was last opened.
  void on_search(InodeId directory);
  bool was_searched(InodeId directory);

  // Whether a lock on the file has ever been asked for. Until then nothing has to wait for locks.
  void on_lock(InodeId file);
  bool was_locked(InodeId file);

  // Many kernels ask for a directory's attributes after each file that they create in it. Only its
  // times have changed, to the file's, so the next such request can be answered from what was
  // learned after `since`, unless this mount has changed any other names.
  struct Remembered {
    wire::InodeT inode;
    TimePoint learned_at;
  };
  void on_created(InodeId directory, const wire::InodeT& file);
  void on_names_changed(TimePoint now);
  std::optional<Remembered> take_after_create(InodeId directory, TimePoint since);

  // The last attributes of an inode that no longer exists.
  std::optional<wire::InodeT> as_removed(InodeId inode);
  // Nothing unless it was learned after `since`.
  std::optional<uint32_t> attribute_list_bytes(InodeId inode, TimePoint since);

  // That a file has no capabilities holds while its list of extended attributes keeps its size.
  void on_no_capability(const wire::InodeT& file);
  bool lacks_capability(const wire::InodeT& file);

 private:
  // There can be millions of entries, so this is only what stat() shows.
  struct Attributes {
    wire::InodeT to_inode(InodeId id) const;

    uint64_t length_or_device = 0;
    int64_t atime_ns = 0;
    int64_t mtime_ns = 0;
    int64_t ctime_ns = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
    uint32_t links = 0;
    uint32_t attribute_list_bytes = 0;
    uint16_t mode = 0;
    wire::FileKind kind = wire::FileKind::file;
  };

  struct Entry {
    void remember(const wire::InodeT& inode, TimePoint asked_at, SealId one_seal);

    Attributes attributes;
    TimePoint learned_at;
    SealId seal = SealId::none;
    uint64_t lookups = 0;
    // The oldest data version that each may reflect. The kernel drops a reply that another has
    // overtaken, so newer attributes having been sent does not mean that it holds them.
    uint64_t attributes_version = 0;
    uint64_t pages_version = 0;  // For a directory, the seal under which it was last opened.
    uint32_t list_bytes_without_capability = 0;
    bool opened = false;
    bool searched = false;
    bool locked = false;
    bool created_in = false;
  };

  Entry* find(InodeId inode);

  std::mutex mutex_;
  TimePoint names_changed_at_;
  std::unordered_map<InodeId, Entry> entries_{{InodeId::root, {.lookups = 1}}};
};

}  // namespace spate::fuse
