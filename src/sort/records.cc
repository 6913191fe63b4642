#include "sort/records.h"

#include <endian.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/random.h"

namespace spate::sort {
namespace {

// More would not fit in a core's cache, together with the line that each is writing.
constexpr unsigned max_bucket_bits = 14;
constexpr size_t position_digits = 16;

unsigned width_of(Ordinal number) {
  const auto high = static_cast<uint64_t>(number >> 64);
  return high != 0 ? 64 + std::bit_width(high) : std::bit_width(static_cast<uint64_t>(number));
}

// As std::upper_bound, but with no branch that depends on the data: half of them would go wrong.
uint32_t partition_of(Ordinal ordinal, std::span<const Ordinal> splitters) {
  if (splitters.empty()) return 0;
  size_t first = 0;
  for (size_t count = splitters.size(); count > 1; count -= count / 2) {
    first += static_cast<size_t>(splitters[first + count / 2 - 1] <= ordinal) * (count / 2);
  }
  return first + static_cast<size_t>(splitters[first] <= ordinal);
}

}  // namespace

Ordinal ordinal_of(const std::byte* record, uint64_t position) {
  uint64_t high = 0;
  uint64_t low = 0;
  std::memcpy(&high, record, sizeof high);
  std::memcpy(&low, record + sizeof high, sizeof low);
  return Ordinal{be64toh(high)} << 64 | (be64toh(low) & ~(max_records - 1)) | position;
}

Checksum checksum_of(std::span<const std::byte> records) {
  Checksum sum = 0;
  for (size_t at = 0; at < records.size(); at += record_bytes) {
    sum += crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(&records[at]), record_bytes);
  }
  return sum;
}

// The position follows the key, so that sorting whole records gives the same as a stable sort.
void make_records(std::span<std::byte> records, uint64_t first, Shape shape) {
  for (uint64_t position = first; !records.empty(); ++position) {
    Random random(mix64(position));
    std::array<uint8_t, record_bytes + 4> record{};
    for (size_t at = 0; at < record.size(); at += sizeof(uint64_t)) {
      const uint64_t noise = htole64(random.next());
      std::memcpy(&record[at], &noise, sizeof noise);
    }
    if (shape.skewed) std::memset(record.data(), 0, random.below(key_bytes + 1));
    if (shape.ascii) {
      for (uint8_t& byte : record) byte = ' ' + byte * ('~' - ' ' + 1) / 256;
      record[record_bytes - 1] = '\n';
    }
    for (size_t digit = 0; digit < position_digits; ++digit) {
      record[key_bytes + digit] = "0123456789abcdef"[position >> (60 - 4 * digit) & 15];
    }
    std::memcpy(records.data(), record.data(), record_bytes);
    records = records.subspan(record_bytes);
  }
}

std::vector<Ordinal> choose_splitters(std::vector<Ordinal> sample, size_t partitions) {
  std::ranges::sort(sample);
  std::vector<Ordinal> splitters(partitions - 1);
  for (size_t i = 1; i < partitions; ++i) splitters[i - 1] = sample[i * sample.size() / partitions];
  return splitters;
}

Arranger::Arranger(size_t most_records) {
  buckets_.reserve(most_records);
  order_.reserve(most_records);
}

template <class Classify>
void Arranger::distribute(std::span<const std::byte> records, size_t buckets, Classify classify) {
  const size_t count = records.size() / record_bytes;
  buckets_.resize(count);
  order_.resize(count);
  // Each bucket's cursor lies one place on, and so ends as the start of the next.
  bounds_.assign(buckets + 2, 0);
  for (size_t i = 0; i < count; ++i) {
    buckets_[i] = classify(ordinal_of(&records[i * record_bytes], i));
    ++bounds_[buckets_[i] + 2];
  }
  std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
  for (size_t i = 0; i < count; ++i) {
    order_[bounds_[buckets_[i] + 1]++] = ordinal_of(&records[i * record_bytes], i);
  }
  bounds_.pop_back();
}

void Arranger::group(std::span<const std::byte> records, uint64_t first,
                     std::span<const Ordinal> splitters) {
  distribute(records, splitters.size() + 1,
             [&](Ordinal ordinal) { return partition_of(ordinal + first, splitters); });
}

// One pass by the leading bits of the range leaves little to compare, unless the keys are skewed.
void Arranger::sort(std::span<const std::byte> records) {
  Ordinal least = ~Ordinal{0};
  Ordinal most = 0;
  for (size_t i = 0; i < records.size() / record_bytes; ++i) {
    const Ordinal ordinal = ordinal_of(&records[i * record_bytes], i);
    least = std::min(least, ordinal);
    most = std::max(most, ordinal);
  }
  const unsigned shift = std::max(width_of(most - least), max_bucket_bits) - max_bucket_bits;
  distribute(records, size_t{1} << max_bucket_bits,
             [&](Ordinal ordinal) { return static_cast<uint32_t>((ordinal - least) >> shift); });
  for (size_t bucket = 0; bucket + 1 < bounds_.size(); ++bucket) {
    std::sort(order_.begin() + bounds_[bucket], order_.begin() + bounds_[bucket + 1]);
  }
}

}  // namespace spate::sort
