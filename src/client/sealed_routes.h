// The paths that a client knows to lead into sealed trees, and how lately the meta servers have
// vouched for each. It does no I/O, and is not thread-safe. Times are uptimes.
#pragma once

#include <vector>

#include "client/location.h"
#include "wire/seal.h"

namespace spate::client {

struct SealedRoute {
  wire::CallerT caller;
  InodeId at;
  // Whole names, without a slash at either end. If it is empty, `at` is in the tree, and nothing
  // can change the route.
  std::string prefix;
  SealId seal;
  InodeId entry;
  uint64_t generation;
  Duration learned_at;
  // It held at some time after this.
  Duration confirmed_at;
};

// Where the location's path begins.
InodeId start_of(const Location& location);

class SealedRoutes {
 public:
  static constexpr size_t max_routes = 256;

  struct Match {
    const SealedRoute* route = nullptr;
    // How much of the path the route covers.
    size_t known_bytes = 0;
  };

  Match match(const wire::CallerT& caller, const Location& location) const;

  // Takes the route from the reply to a FindSeal for the location. Says whether that was a gain: a
  // new way into the tree, which cost no other its place.
  bool learn(const wire::CallerT& caller, const Location& location,
             const wire::FindSealReplyT& reply, Duration sent_at, Duration now);
  // A renewal that was sent then gave this generation.
  void confirm(uint64_t generation, Duration sent_at);
  void forget(SealId seal);

 private:
  // From the oldest.
  std::vector<SealedRoute> routes_;
};

}  // namespace spate::client
