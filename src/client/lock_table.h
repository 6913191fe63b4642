// Who in this client holds which bytes of one file, in one family of locks.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/result.h"
#include "wire/lock_ranges.h"

namespace spate::client {

// A process, or for flock and OFD locks an opening. An owner's locks never conflict.
enum class LockOwner : uint64_t {};
// The opening of the file through which a lock is taken. No lock outlives its handle.
enum class LockHandle : uint64_t { none = 0 };

struct Lock {
  InodeId inode = InodeId::none;
  wire::LockFamily family = wire::LockFamily::fcntl;
  wire::LockRange range;
  LockOwner owner{};
  LockHandle handle = LockHandle::none;
  int pid = 0;
};

// What stands in the way of a lock.
struct Obstacle {
  wire::LockRange range;
  // The rest is known only of a holder in this client.
  std::optional<LockOwner> owner;
  int pid = 0;
  // When a descriptor of the holder's handle was last closed.
  std::optional<Duration> closed_at;
};

class LockTable {
 public:
  bool empty() const { return holders_.empty(); }

  std::optional<Obstacle> find_obstacle(const Lock& wanted) const;
  // Whether set() would take anything from the lock's owner.
  bool would_weaken(const Lock& lock) const;
  // Requires that there is no obstacle. ENOLCK past wire::max_lock_ranges.
  Result<> set(const Lock& lock);

  // Each byte in the strongest mode that anyone has it in.
  wire::LockRanges coverage() const;
  std::vector<LockOwner> owners_through(LockHandle handle) const;
  std::set<LockHandle> handles() const;
  void note_close(LockHandle handle, Duration now);

 private:
  struct Holder {
    wire::LockRanges ranges;
    std::set<LockHandle> handles;
    int pid = 0;
    std::optional<Duration> closed_at;
  };

  std::map<LockOwner, Holder> holders_;
  size_t range_count_ = 0;
};

}  // namespace spate::client
