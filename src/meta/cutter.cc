#include "meta/cutter.h"

#include <algorithm>
#include <cerrno>

#include "cluster/stripe.h"

namespace spate::meta {

Result<std::vector<ChainId>> reached_chains(const wire::InodeT& file,
                                            const cluster::Routing& routing) {
  if (file.write_reach == 0) return {};
  std::vector<ChainId> chains = SPATE_TRY(cluster::stripe_chains(file.layout, routing));
  chains.resize(std::min<size_t>(chains.size(), file.write_reach));
  return chains;
}

Result<> check_all_cut(const FailedChains& failures) {
  if (failures.empty()) return {};
  const auto& [chain, error] = *failures.begin();
  return fail(EAGAIN, "chain {} cannot drop data now: {}", raw(chain), error.message);
}

}  // namespace spate::meta
