// All that the file system asks of the storage nodes: to cut chunks off.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "cluster/routing.h"
#include "wire/meta.h"
#include "wire/storage.h"

namespace spate::meta {

// Thread-safe, and never gives null.
using GetRouting = std::function<cluster::RoutingPtr()>;

// At most wire::max_cuts_per_request for a chain.
using CutsByChain = std::map<ChainId, std::vector<wire::Cut>>;
using FailedChains = std::map<ChainId, Error>;

// Thread-safe.
class Cutter {
 public:
  virtual ~Cutter() = default;
  // Sends to all the chains at once, and blocks for a few seconds at most. Every replica of a
  // chain that is not in the result has made its cuts.
  virtual FailedChains cut(const CutsByChain& cuts) = 0;
};

// The chains that may hold something of the file.
Result<std::vector<ChainId>> reached_chains(const wire::InodeT& file,
                                            const cluster::Routing& routing);

// When a grant issued at `now` expires, and so for how long a fence raised at `now` must stand.
constexpr int64_t grant_expiry_s(WallTime now) { return unix_seconds(now + wire::grant_lifetime); }

// Succeeds if no chain failed; otherwise EAGAIN, with the first cause.
Result<> check_all_cut(const FailedChains& failures);

}  // namespace spate::meta
