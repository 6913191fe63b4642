#include "meta/new_layout.h"

#include <algorithm>

#include "base/random.h"
#include "cluster/stripe.h"

namespace spate::meta {
namespace {

constexpr int max_seeds = 64;

}  // namespace

wire::Layout new_layout(const wire::Layout& pattern, InodeId file,
                        const cluster::Routing& routing) {
  const std::vector<ChainId>& chains = routing.table(pattern.chain_table())->chains;
  const auto table_size = static_cast<uint32_t>(chains.size());
  const uint32_t width = std::min(pattern.stripe_width(), table_size);
  const auto layout_of = [&](uint64_t seed, uint32_t stripe_width) {
    return wire::Layout(seed, pattern.chunk_bytes(), pattern.chain_table(), table_size,
                        stripe_width);
  };
  const auto is_full = [&](uint32_t position) {
    const wire::ChainT* chain = routing.chain(chains[position]);
    return chain != nullptr && chain->full;
  };

  // A narrower stripe is the start of the wider one with the same seed.
  uint64_t seed = mix64(raw(file));
  uint64_t best_seed = seed;
  uint32_t best_width = 0;
  Random seeds(seed);
  for (int tried = 0; tried < max_seeds && best_width < width; ++tried, seed = seeds.next()) {
    const std::vector<uint32_t> stripe = cluster::stripe_positions(layout_of(seed, width));
    const auto with_room =
        static_cast<uint32_t>(std::ranges::find_if(stripe, is_full) - stripe.begin());
    if (with_room <= best_width) continue;
    best_seed = seed;
    best_width = with_room;
  }
  return layout_of(best_seed, best_width == 0 ? width : best_width);
}

}  // namespace spate::meta
