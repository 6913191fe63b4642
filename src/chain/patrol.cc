#include "chain/patrol.h"

#include <algorithm>

#include "base/log.h"

namespace spate::chain {

void Patrol::schedule(Duration delay) {
  scheduler_.post_after(delay, [this] { begin_round(); });
}

Result<std::vector<ChainId>> Patrol::stored_chains() const {
  constexpr ChainId last_chain{UINT32_MAX};
  std::vector<ChainId> chains;
  for (ChainId chain = ChainId::none; chain != last_chain;) {
    const auto keys = SPATE_TRY(
        catalog_.list(wire::first_key(ChainId{raw(chain) + 1}), wire::last_key(last_chain), 1));
    if (keys.empty()) break;
    chain = chains.emplace_back(keys.front().chain());
  }
  return chains;
}

void Patrol::begin_round() {
  run_again_ = std::exchange(running_, true);
  if (run_again_) return;
  Result<std::vector<ChainId>> chains = stored_chains();
  if (!chains) log::warning("cannot list the disk's chains: {}", chains.error().message);
  chains_ = std::move(chains).value_or(std::vector<ChainId>{});
  std::erase_if(chains_, std::not_fn(plan_.covers));
  // In a new order each time, so that a node that is often restarted still gets round them all.
  const auto salt = static_cast<uint64_t>(unix_seconds(scheduler_.wall_time()));
  std::ranges::sort(chains_, {}, [salt](ChainId chain) { return mix64(salt + raw(chain)); });
  next_key_ = {};
  advance();
}

void Patrol::advance() {
  for (; !chains_.empty(); chains_.pop_back()) {
    const ChainId chain = chains_.back();
    if (!plan_.covers(chain)) continue;
    if (next_key_.chain() != chain) next_key_ = wire::first_key(chain);
    const auto keys = catalog_.list(next_key_, wire::last_key(chain), plan_.visits_at_once);
    if (!keys) log::warning("cannot list chain {}: {}", raw(chain), keys.error().message);
    if (!keys || keys->empty()) continue;

    next_key_ = wire::key_after(keys->back());
    under_way_ = keys->size();
    for (const wire::ChunkKey& key : *keys) {
      plan_.visit(key, [this] {
        if (--under_way_ == 0) scheduler_.post([this] { advance(); });
      });
    }
    return;
  }
  end_round();
}

void Patrol::end_round() {
  running_ = false;
  if (run_again_) schedule(0s);
  scheduler_.post_after(plan_.rest, [this, round = ++finished_rounds_] {
    if (round == finished_rounds_ && !running_) begin_round();
  });
}

}  // namespace spate::chain
