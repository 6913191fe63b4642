#include "sort/records.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace spate::sort {
namespace {

using Bytes = std::vector<std::byte>;

Bytes made(size_t count, Shape shape, uint64_t first = 0) {
  Bytes records(count * record_bytes);
  make_records(records, first, shape);
  return records;
}

std::vector<uint64_t> positions(std::span<const Ordinal> order) {
  std::vector<uint64_t> all(order.size());
  std::ranges::transform(order, all.begin(), position_of);
  return all;
}

std::vector<uint64_t> stably_sorted(const Bytes& records) {
  std::vector<uint64_t> order(records.size() / record_bytes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](uint64_t a, uint64_t b) {
    return std::memcmp(&records[a * record_bytes], &records[b * record_bytes], key_bytes) < 0;
  });
  return order;
}

// Keys that differ only in one byte, or not at all.
Bytes differing_in(size_t byte, size_t count) {
  Bytes records = made(count, {});
  for (size_t at = 0; at < records.size(); ++at) {
    if (at % record_bytes < key_bytes && at % record_bytes != byte) records[at] = std::byte{0xff};
  }
  return records;
}

std::vector<Bytes> hard_inputs() {
  constexpr size_t count = 3000;
  return {made(count, {}),        made(count, {.ascii = true}),  made(count, {.skewed = true}),
          differing_in(0, count), differing_in(7, count),        differing_in(8, count),
          differing_in(9, count), differing_in(key_bytes, count)};
}

TEST(Arranger, SortsAsAStableSortOfTheKeysBytesDoes) {
  Arranger arranger(3000);
  std::vector<Bytes> inputs = hard_inputs();
  inputs.insert(inputs.end(), {Bytes(), made(1, {})});
  for (const Bytes& records : inputs) {
    arranger.sort(records);
    EXPECT_EQ(positions(arranger.order()), stably_sorted(records));
  }
}

TEST(Arranger, PartitionsAreEvenWhateverTheKeysAndFollowOneAnotherInOrder) {
  constexpr uint64_t first = 1'000'000'000'000;
  for (const Bytes& records : hard_inputs()) {
    const std::vector<uint64_t> sorted = stably_sorted(records);
    std::vector<Ordinal> sample(sorted.size());
    for (size_t i = 0; i < sample.size(); ++i) {
      sample[i] = ordinal_of(&records[i * record_bytes], first + i);
    }
    for (const uint32_t partitions : {1, 2, 3, 5, 8, 100}) {
      Arranger arranger(sorted.size());
      arranger.group(records, first, choose_splitters(sample, partitions));
      const size_t each = sorted.size() / partitions;
      std::vector<uint64_t> expected = sorted;
      std::vector<uint32_t> bounds{0};
      while (bounds.size() <= partitions) {
        std::ranges::sort(std::span(expected).subspan(bounds.back(), each));
        bounds.push_back(bounds.back() + each);
      }
      EXPECT_THAT(arranger.bounds(), ::testing::ElementsAreArray(bounds));
      EXPECT_EQ(positions(arranger.order()), expected);
    }
  }
}

TEST(Records, EachDependsOnlyOnItsPosition) {
  const Bytes all = made(10, {.skewed = true});
  EXPECT_EQ(made(3, {.skewed = true}, 7), Bytes(all.begin() + 7 * record_bytes, all.end()));
}

TEST(Records, TheChecksumIsTheSumOfStandardCrc32s) {
  constexpr uint64_t of_100_zeros = 0x9988c6ca;
  EXPECT_TRUE(checksum_of(Bytes(3 * record_bytes)) == 3 * of_100_zeros);
}

}  // namespace
}  // namespace spate::sort
