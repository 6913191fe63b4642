// How far files may grow before a quota is reached: what the meta servers last said of their tree,
// less the growth that this client has not yet published in any of its files.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/units.h"
#include "wire/meta.h"

namespace spate::client {

// The trees under a quota in which the client has files open. Thread-safe.
class QuotaTrees {
 private:
  friend class Room;

  struct Tree {
    uint64_t room_bytes = 0;
    uint64_t growth_bytes = 0;
    TimePoint heard_at;
    size_t files = 0;
  };
  using Trees = std::map<InodeId, Tree>;

  std::mutex mutex_;
  Trees trees_;
};

// One file's share of the room. Not thread-safe. Under no quota it touches nothing shared.
class Room {
 public:
  enum class Verdict { fits, unsure, too_large };

  explicit Room(QuotaTrees& trees) : trees_(trees) {}
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room() { leave_tree(); }

  // The length that the meta servers have, and how far this client's writes reach.
  void track(uint64_t length, uint64_t written_end);
  // From a reply that gave the tracked length. Without `room_bytes`, no quota applies.
  void hear(InodeId tree, std::optional<uint64_t> room_bytes, TimePoint now);

  // For a write up to `end`. It is `unsure` of room that was heard of before `trusted_from`. One
  // that fits counts as growth until release(), by when track() knows of it or it has failed.
  Verdict claim(uint64_t end, TimePoint trusted_from);
  void release();

 private:
  uint64_t reach() const { return std::max({length_, written_end_, claimed_end_}); }
  // Requires a tree, and its lock.
  void share_growth();
  void leave_tree();

  QuotaTrees& trees_;
  std::optional<QuotaTrees::Trees::iterator> tree_;
  uint64_t shared_growth_ = 0;
  uint64_t length_ = 0;
  uint64_t written_end_ = 0;
  uint64_t claimed_end_ = 0;
  size_t claims_ = 0;
};

}  // namespace spate::client
