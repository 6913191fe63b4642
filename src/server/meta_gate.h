// Stands between token holders and a meta server. It lets through only the procedures that it
// lists, puts the token's user in place of whoever a request claims to be, and signs what replies
// grant. What depends on the files themselves is left to meta/scope.h. Thread-safe.
#pragma once

#include <functional>

#include "cluster/routing.h"
#include "io/cluster_key.h"
#include "io/rpc.h"

namespace spate::server {

class MetaGate {
 public:
  MetaGate(io::ClusterKey key, std::function<cluster::RoutingPtr()> routing, io::Handler next)
      : key_(std::move(key)), routing_(std::move(routing)), next_(std::move(next)) {}

  const io::ClusterKey& key() const { return key_; }
  void handle(io::Request request, Callback<io::Reply> done) const;

 private:
  template <class Request>
  void admit(io::Request request, Callback<io::Reply> done) const;

  const io::ClusterKey key_;
  const std::function<cluster::RoutingPtr()> routing_;
  const io::Handler next_;
};

}  // namespace spate::server
