// The manager's Store, in memory. It has a single user, so transactions never conflict, but commits
// can be refused, fail, or leave their outcome unknown.
#pragma once

#include <map>

#include "kv/store.h"
#include "sim/world.h"

namespace spate::sim {

class Store final : public kv::Store {
 public:
  explicit Store(World& world) : world_(world) {}

  // The chance that a commit goes wrong.
  unsigned trouble_percent = 0;
  // Runs inside each commit that succeeds.
  std::function<void()> on_commit = [] {};

  Result<std::unique_ptr<kv::Transaction>> begin() override;

 private:
  class Transaction;
  using Contents = std::map<std::string, std::string, std::less<>>;

  World& world_;
  Contents contents_;
  bool retrying_ = false;
};

}  // namespace spate::sim
