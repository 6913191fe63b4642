// The meta servers that a client or a storage node knows of, and the one that it is using. It
// starts with the addresses that it was given, and learns the rest from the routing. It does no
// I/O.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "cluster/routing.h"

namespace spate::cluster {

class MetaServers {
 public:
  // With a seed, it prefers a server at random, so that clients spread out. Without one it prefers
  // the manager. Requires an address.
  explicit MetaServers(std::vector<std::string> given, std::optional<uint64_t> seed = std::nullopt);

  const std::string& current() const { return order_[position_]; }
  size_t size() const { return order_.size(); }

  // Hears that a call has failed, and gives its error, as a transient one if another server may do
  // better. If so it moves on, but calls that fail together move on by one server, not by one each.
  // A server that did not answer is passed over for a while.
  Error on_failure(const std::string& address, Error error, TimePoint now);
  // Goes back to the preferred server if any has come or gone. Gives those that have gone.
  std::vector<std::string> learn(const Routing& routing, TimePoint now);

 private:
  void settle_from(size_t position, TimePoint now);

  const std::vector<std::string> given_;
  const std::optional<uint64_t> seed_;
  // In order of preference.
  std::vector<wire::MetaRouteT> listed_;
  // The listed ones, and then the rest of those given, which may be other ways to reach them.
  std::vector<std::string> order_;
  size_t position_ = 0;
  std::map<std::string, TimePoint> shunned_until_;
};

}  // namespace spate::cluster
