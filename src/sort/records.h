// GraySort's records, and the work on them that needs only memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace spate::sort {

inline constexpr size_t record_bytes = 100;
inline constexpr size_t key_bytes = 10;

// A record's key, and below it the record's position. So no two are equal, and their order is that
// of a stable sort.
using Ordinal = __uint128_t;
inline constexpr unsigned position_bits = 128 - 8 * key_bytes;
inline constexpr uint64_t max_records = uint64_t{1} << position_bits;

Ordinal ordinal_of(const std::byte* record, uint64_t position);
constexpr uint64_t position_of(Ordinal ordinal) {
  return static_cast<uint64_t>(ordinal) & (max_records - 1);
}

// The sum of each record's CRC-32, which is the same in any order.
using Checksum = __uint128_t;
Checksum checksum_of(std::span<const std::byte> records);

struct Shape {
  bool ascii = false;   // Each record is a line of printable characters.
  bool skewed = false;  // Most keys begin alike, and many are equal.
};

// Fills `records` with those from the position `first` on. Each depends only on its position.
void make_records(std::span<std::byte> records, uint64_t first, Shape shape);

// The least ordinal of each partition but the first, such that they share the sample evenly.
std::vector<Ordinal> choose_splitters(std::vector<Ordinal> sample, size_t partitions);

// Works out an order for records, without moving them. It keeps its memory from call to call.
class Arranger {
 public:
  static constexpr size_t bytes_per_record = sizeof(Ordinal) + sizeof(uint32_t);

  explicit Arranger(size_t most_records);

  // By partition, and within one as they are. `first` is the position of the first in the input.
  void group(std::span<const std::byte> records, uint64_t first,
             std::span<const Ordinal> splitters);
  void sort(std::span<const std::byte> records);

  // The outcome, with positions that count from the start of `records`.
  std::span<const Ordinal> order() const { return order_; }
  // After group(): where in order() each partition begins, and the last one ends.
  std::span<const uint32_t> bounds() const { return bounds_; }

 private:
  template <class Classify>
  void distribute(std::span<const std::byte> records, size_t buckets, Classify classify);

  std::vector<uint32_t> buckets_;
  std::vector<uint32_t> bounds_;
  std::vector<Ordinal> order_;
};

}  // namespace spate::sort
