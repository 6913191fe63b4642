#include "kvcache/tally.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace spate::kvcache {
namespace {

void add_each(std::span<uint64_t> totals, std::span<const uint64_t> amounts) {
  for (size_t i = 0; i < std::min(totals.size(), amounts.size()); ++i) totals[i] += amounts[i];
}

}  // namespace

void Histogram::add(uint64_t number) {
  ++buckets[std::min<size_t>(std::bit_width(number), buckets.size() - 1)];
}

uint64_t Histogram::total() const { return std::reduce(buckets.begin(), buckets.end()); }

uint64_t Histogram::percentile(double fraction) const {
  const double wanted = fraction * static_cast<double>(total());
  size_t bucket = 0;
  for (uint64_t seen = buckets[0]; static_cast<double>(seen) < wanted;) seen += buckets[++bucket];
  return (uint64_t{1} << bucket) - 1;
}

std::vector<std::pair<const char*, uint64_t>> Histogram::summary() const {
  return {{"count", total()},
          {"p50", percentile(0.5)},
          {"p90", percentile(0.9)},
          {"p99", percentile(0.99)},
          {"max", percentile(1)}};
}

void Tally::add(const wire::CacheStatsT& message) {
  add_each(counts, message.counts);
  add_each(prefix_lengths.buckets, message.prefix_lengths);
  add_each(get_latency_us.buckets, message.get_latency_us);
  add_each(put_latency_us.buckets, message.put_latency_us);
}

wire::CacheStatsT Tally::to_message() const {
  const auto listed = [](const auto& array) { return std::vector(array.begin(), array.end()); };
  wire::CacheStatsT message;
  message.counts = listed(counts);
  message.prefix_lengths = listed(prefix_lengths.buckets);
  message.get_latency_us = listed(get_latency_us.buckets);
  message.put_latency_us = listed(put_latency_us.buckets);
  return message;
}

std::vector<std::pair<const char*, uint64_t>> Tally::named_counts() const {
  std::vector<std::pair<const char*, uint64_t>> named;
  for (const Count count : wire::EnumValuesCacheCount()) {
    named.emplace_back(wire::EnumNameCacheCount(count), (*this)[count]);
  }
  return named;
}

std::vector<std::pair<const char*, const Histogram*>> Tally::named_histograms() const {
  return {{"prefix_lengths", &prefix_lengths},
          {"get_latency_us", &get_latency_us},
          {"put_latency_us", &put_latency_us}};
}

double Tally::hit_rate() const {
  const uint64_t hits = (*this)[Count::hits];
  if (hits == 0) return 0;
  return static_cast<double>(hits) / static_cast<double>(hits + (*this)[Count::misses]);
}

}  // namespace spate::kvcache
