// Verifies chunks that are under suspicion, a few at a time, and stores what can be mended.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "chain/mender.h"
#include "chain/rules.h"

namespace spate::chain {

class Repairer {
 public:
  // The callbacks that these take may run inside the call.
  struct Ports {
    chunk::Catalog& catalog;
    std::function<void(const wire::ChunkKey&, const wire::ChunkHeaderT&, Callback<Mended>)> load;
    std::function<void(const wire::ChunkKey&, Restore, Callback<>)> submit;
  };

  explicit Repairer(Ports ports) : ports_(std::move(ports)) {}

  // Says whether the chunk was repaired. EBADMSG if it is beyond repair.
  void verify(const wire::ChunkKey& key, Callback<bool> done);
  // The same, for a chunk that the store has failed to read or merge, if there is room for it.
  void on_failure(const wire::ChunkKey& key);

  bool is_beyond_repair(const wire::ChunkKey& key) const { return lost_.contains(key); }
  // Stops counting damaged chunks that have since been overwritten or removed.
  void forget_replaced();

  size_t damaged_chunks() const { return lost_.size(); }
  uint64_t repaired_chunks() const { return repaired_chunks_; }

 private:
  struct Case {
    std::vector<Callback<bool>> waiting;
    unsigned attempts = 0;
  };

  Case& open_case(const wire::ChunkKey& key);
  void start_some();
  void attempt(const wire::ChunkKey& key);
  void on_loaded(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                 Result<Mended> mended);
  void conclude(const wire::ChunkKey& key, const wire::ChunkVersion& version, bool lost,
                bool repaired);
  void finish(const wire::ChunkKey& key, const Result<bool>& outcome);

  Ports ports_;
  std::map<wire::ChunkKey, Case> cases_;
  std::deque<wire::ChunkKey> not_started_;
  bool starting_ = false;
  std::map<wire::ChunkKey, wire::ChunkVersion> lost_;
  uint64_t repaired_chunks_ = 0;
};

}  // namespace spate::chain
