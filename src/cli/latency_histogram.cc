#include "cli/latency_histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace spate::cli {
namespace {

// As in a floating-point number: a bucket is an exponent, and this many bits after the leading one.
constexpr unsigned precision_bits = 7;

size_t bucket_of(uint64_t value) {
  const unsigned shift = std::bit_width(value >> (precision_bits + 1));
  return (size_t{shift} << precision_bits) + (value >> shift);
}

uint64_t largest_in(size_t bucket) {
  const size_t shift = std::max<size_t>(bucket >> precision_bits, 1) - 1;
  return ((bucket - (shift << precision_bits) + 1) << shift) - 1;
}

}  // namespace

LatencyHistogram::LatencyHistogram() : buckets_(bucket_of(Duration::max().count()) + 1) {}

void LatencyHistogram::add(Duration latency) {
  ++buckets_[bucket_of(std::max(latency, Duration{}).count())];
  ++count_;
  max_ = std::max(max_, latency);
}

void LatencyHistogram::merge(std::span<const uint64_t> buckets, Duration max) {
  for (size_t i = 0; i < std::min(buckets.size(), buckets_.size()); ++i) {
    buckets_[i] += buckets[i];
    count_ += buckets[i];
  }
  max_ = std::max(max_, max);
}

Duration LatencyHistogram::percentile(double fraction) const {
  const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(count_)));
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen > 0 && seen >= rank) return std::min(max_, Duration(largest_in(bucket)));
  }
  return max_;
}

}  // namespace spate::cli
