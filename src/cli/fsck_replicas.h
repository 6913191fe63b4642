// The in-sync replicas of one chain, as fsck lists and verifies them while the chain changes.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "cli/fsck_cluster.h"
#include "wire/storage.h"

namespace spate::cli {

// The disks that fsck has given up on, so that it waits for each only once. Thread-safe.
class SilentDisks {
 public:
  void add(DiskId disk, std::string cause);
  std::optional<std::string> cause(DiskId disk) const;

 private:
  mutable std::mutex mutex_;
  std::map<DiskId, std::string> causes_;
};

// Every call fails with EAGAIN if a replica did not answer or the chain has changed. The caller
// then calls refresh(), and starts again on what it was doing.
class Replicas {
 public:
  struct Member {
    DiskId disk;
    NodeId node;
    std::string address;
  };
  // What each member has of one chunk.
  using Row = std::vector<std::optional<wire::ChunkSummary>>;
  struct Page {
    std::map<wire::ChunkKey, Row> rows;
    // Absent after the last page.
    std::optional<wire::ChunkKey> next;
  };
  struct Copy {
    wire::ChunkKey key;
    size_t member;
  };

  Replicas(FsckCluster& cluster, SilentDisks& silent, ChainId chain)
      : cluster_(cluster), silent_(silent), chain_(chain) {}

  void adopt(const cluster::Routing& routing);
  Result<> refresh();

  const std::vector<Member>& members() const { return members_; }
  // A sentence for each in-sync member that is left out of members().
  const std::vector<std::string>& absences() const { return absences_; }

  Result<Page> list(const wire::ChunkKey& from, uint32_t limit);
  Result<Row> look_at(const wire::ChunkKey& key);
  // Here each copy has its own outcome, to be judged by is_no_answer(). A replica's EAGAIN is an
  // answer: its copy is damaged, and it cannot be mended now.
  std::vector<Result<wire::VerifyReplyT>> verify(std::span<const Copy> copies);
  static bool is_no_answer(const Error& error) {
    return io::is_transient(error) && error.code != EAGAIN;
  }
  // A member is given up on if it fails for a while with no progress in between.
  void note_progress() { failing_since_.clear(); }
  void note_progress(size_t member) { failing_since_.erase(members_[member].disk); }

 private:
  void note_failure(const Member& member, const Error& error);

  FsckCluster& cluster_;
  SilentDisks& silent_;
  const ChainId chain_;
  ChainVersion version_ = ChainVersion::none;
  std::vector<Member> members_;
  std::vector<std::string> absences_;
  std::map<DiskId, TimePoint> failing_since_;
};

}  // namespace spate::cli
