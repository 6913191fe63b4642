// All that the file system asks of the storage nodes: to cut chunks off.
#pragma once

#include <functional>
#include <map>
#include <utility>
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
using FailedCuts = std::map<std::pair<ChainId, InodeId>, Error>;

// Thread-safe.
class Cutter {
 public:
  virtual ~Cutter() = default;
  // Sends to all the chains at once, and blocks for a few seconds at most. Every replica of a
  // chain that is not in the result has made its cuts. ETIMEDOUT means that the chain is out of
  // reach; any other error may be the fault of a single cut.
  virtual FailedChains cut(const CutsByChain& cuts) = 0;
};

// The chains that may hold something of the file.
Result<std::vector<ChainId>> reached_chains(const wire::InodeT& file,
                                            const cluster::Routing& routing);

// When a grant issued at `now` expires, and so for how long a fence raised at `now` must stand.
constexpr int64_t grant_expiry_s(WallTime now) { return unix_seconds(now + wire::grant_lifetime); }

// Makes every cut that can be made. A batch that a chain refuses is halved until the cuts at fault
// stand alone; a chain that is out of reach is not asked again.
FailedCuts cut_all_possible(Cutter& cutter, const CutsByChain& cuts);

// Succeeds if no cut failed; otherwise EAGAIN, with the first cause.
Result<> check_all_cut(const FailedCuts& failures);

}  // namespace spate::meta
