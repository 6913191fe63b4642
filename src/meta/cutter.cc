#include "meta/cutter.h"

#include <algorithm>
#include <cerrno>
#include <span>

#include "cluster/stripe.h"

namespace spate::meta {

Result<std::vector<ChainId>> reached_chains(const wire::InodeT& file,
                                            const cluster::Routing& routing) {
  if (file.write_reach == 0) return {};
  std::vector<ChainId> chains = SPATE_TRY(cluster::stripe_chains(file.layout, routing));
  chains.resize(std::min<size_t>(chains.size(), file.write_reach));
  return chains;
}

FailedCuts cut_all_possible(Cutter& cutter, const CutsByChain& cuts) {
  using Batch = std::span<const wire::Cut>;
  std::map<ChainId, std::vector<Batch>> stacks;
  for (const auto& [chain, batch] : cuts) stacks[chain].emplace_back(batch);

  FailedCuts failures;
  while (!stacks.empty()) {
    CutsByChain round;
    for (const auto& [chain, stack] : stacks) {
      round[chain].assign(stack.back().begin(), stack.back().end());
    }
    const FailedChains failed_chains = cutter.cut(round);
    for (auto& [chain, stack] : stacks) {
      const Batch batch = stack.back();
      stack.pop_back();
      if (!failed_chains.contains(chain)) continue;
      const Error& error = failed_chains.at(chain);
      std::vector<Batch> lost{batch};
      if (error.code == ETIMEDOUT) {
        lost.insert(lost.end(), stack.begin(), stack.end());
        stack.clear();
      } else if (batch.size() > 1) {
        stack.push_back(batch.subspan(batch.size() / 2));
        stack.push_back(batch.first(batch.size() / 2));
        continue;
      }
      for (const Batch part : lost) {
        for (const wire::Cut& cut : part) failures[{chain, cut.inode()}] = error;
      }
    }
    std::erase_if(stacks, [](const auto& entry) { return entry.second.empty(); });
  }
  return failures;
}

Result<> check_all_cut(const FailedCuts& failures) {
  if (failures.empty()) return {};
  const auto& [cut, error] = *failures.begin();
  return fail(EAGAIN, "chain {} cannot drop data of inode {} now: {}", raw(cut.first),
              raw(cut.second), error.message);
}

}  // namespace spate::meta
