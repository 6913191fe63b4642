// Looks into the manager and the disks of a cluster whose faults have ended.
#pragma once

#include <set>

#include "sim/cluster.h"

namespace spate::sim {

// Each check says what is amiss, and may let a little time pass.
class Audit {
 public:
  Audit(World& world, Cluster& cluster, std::set<ChainId> chains)
      : world_(world), cluster_(cluster), chains_(std::move(chains)) {}

  // The manager says so, and every chain has its full number of members, all serving, on nodes
  // that are to stay.
  Result<> is_healthy();
  // A chain's members hold equal, undamaged chunks with nothing pending, and other disks hold none.
  Result<> has_converged();
  Result<> uses_no_space();
  // Not even fences and removed chunks.
  Result<> holds_no_chunks();

 private:
  struct Copy {
    wire::ChunkHeaderT header;
    std::string bytes;
    chunk::Ranges data;

    bool operator==(const Copy&) const = default;
  };
  using Copies = std::map<wire::ChunkKey, Copy>;

  Result<Copies> read_copies(chunk::ChunkStore& store, ChainId chain);
  // With the names of their nodes.
  Result<std::vector<std::pair<std::string, Drive*>>> drives();
  template <class T>
  Result<T> wait_for(const std::function<void(Callback<T>)>& start);

  World& world_;
  Cluster& cluster_;
  const std::set<ChainId> chains_;
};

}  // namespace spate::sim
