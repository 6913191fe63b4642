#include "cluster/stripe.h"

#include <bit>
#include <cerrno>
#include <unordered_map>

#include "base/check.h"
#include "base/random.h"
#include "wire/storage.h"

namespace spate::cluster {

std::vector<uint32_t> stripe_positions(const wire::Layout& layout) {
  SPATE_CHECK(layout.stripe_width() <= layout.table_size());
  // The first steps of a Fisher-Yates shuffle of 0, 1, 2, …, storing only what has moved.
  std::unordered_map<uint32_t, uint32_t> moved;
  const auto value_at = [&](uint32_t i) { return moved.try_emplace(i, i).first->second; };
  Random random(layout.seed());
  std::vector<uint32_t> positions(layout.stripe_width());
  for (uint32_t i = 0; i < positions.size(); ++i) {
    const auto drawn = static_cast<uint32_t>(i + random.below(layout.table_size() - i));
    positions[i] = value_at(drawn);
    moved[drawn] = value_at(i);
  }
  return positions;
}

Result<std::vector<ChainId>> stripe_chains(const wire::Layout& layout, const Routing& routing) {
  if (!std::has_single_bit(layout.chunk_bytes()) || layout.chunk_bytes() < wire::min_chunk_bytes ||
      layout.chunk_bytes() > wire::max_chunk_bytes || layout.stripe_width() == 0 ||
      layout.stripe_width() > std::min(layout.table_size(), max_stripe_width)) {
    return fail(EBADMSG, "impossible layout: chunks of {} bytes over {} of {} chains",
                layout.chunk_bytes(), layout.stripe_width(), layout.table_size());
  }
  const wire::ChainTableT* table = routing.table(layout.chain_table());
  if (table == nullptr || table->chains.size() < layout.table_size()) {
    return fail(EREMCHG, "routing version {} lacks chains of table {}", raw(routing.version()),
                raw(layout.chain_table()));
  }
  std::vector<ChainId> chains;
  chains.reserve(layout.stripe_width());
  for (const uint32_t position : stripe_positions(layout)) {
    chains.push_back(table->chains[position]);
  }
  return chains;
}

}  // namespace spate::cluster
