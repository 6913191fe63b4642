#include "cli/latency_histogram.h"

#include <gtest/gtest.h>

namespace spate::cli {
namespace {

TEST(LatencyHistogram, IsAtMostOnePercentHighAtEveryMagnitude) {
  for (Duration latency = 1ns; latency < 100'000h; latency += latency / 3 + 1ns) {
    LatencyHistogram histogram;
    histogram.add(latency);
    histogram.add(Duration::max());
    EXPECT_GE(histogram.percentile(0.5), latency);
    EXPECT_LE(histogram.percentile(0.5), latency + latency / 100);
  }
}

TEST(LatencyHistogram, MergesTheTailOfAnother) {
  LatencyHistogram fast;
  LatencyHistogram slow;
  for (int count = 0; count < 99; ++count) fast.add(100ns);
  slow.add(3s);
  fast.merge(slow);
  EXPECT_EQ(fast.count(), 100);
  EXPECT_EQ(fast.percentile(0.99), 100ns);
  EXPECT_EQ(fast.percentile(0.999), 3s);
  EXPECT_EQ(fast.percentile(1), 3s);
}

}  // namespace
}  // namespace spate::cli
