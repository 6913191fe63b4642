// Visits a disk's chunks in the background, chain by chain, and starts again after a rest. The
// scrub is one patrol; the dropping of chains that have moved away is another.
#pragma once

#include <functional>
#include <vector>

#include "chunk/chunk_store.h"
#include "io/clock.h"

namespace spate::chain {

class Patrol {
 public:
  struct Plan {
    std::function<bool(ChainId)> covers;
    // Calls its task, perhaps inside the call, when the visit is over, however that went.
    std::function<void(const wire::ChunkKey&, Task)> visit;
    size_t visits_at_once = 1;
    Duration rest{};
  };

  Patrol(io::Scheduler& scheduler, chunk::Catalog& catalog, Plan plan)
      : scheduler_(scheduler), catalog_(catalog), plan_(std::move(plan)) {}

  // Has a round begin after `delay`, or if one is then under way, straight after it.
  void schedule(Duration delay);

  uint64_t finished_rounds() const { return finished_rounds_; }

 private:
  Result<std::vector<ChainId>> stored_chains() const;
  void begin_round();
  void advance();
  void end_round();

  io::Scheduler& scheduler_;
  chunk::Catalog& catalog_;
  const Plan plan_;
  std::vector<ChainId> chains_;  // Still to do, the next one last.
  wire::ChunkKey next_key_;
  size_t under_way_ = 0;
  bool running_ = false;
  bool run_again_ = false;
  uint64_t finished_rounds_ = 0;
};

}  // namespace spate::chain
