// Keeps a storage node's roll of tokens as new as the meta servers'. It belongs to one Scheduler,
// and starts as soon as it is made.
#pragma once

#include "cluster/meta_servers.h"
#include "server/token_roll.h"

namespace spate::server {

class RollFollower {
 public:
  RollFollower(io::Scheduler& scheduler, io::Network& network, TokenRoll& roll,
               std::vector<std::string> meta_addresses);

  void learn(const cluster::Routing& routing) { servers_.learn(routing, scheduler_.now()); }
  // Asks now, unless it is asking already.
  void catch_up();

 private:
  void keep_asking();

  io::Scheduler& scheduler_;
  io::Network& network_;
  TokenRoll& roll_;
  cluster::MetaServers servers_;
  bool is_asking_ = false;
};

}  // namespace spate::server
