// Randomness: a seeded generator that is the same everywhere, and the system's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace spate {

// The SplitMix64 finalizer: a bijection that spreads nearby inputs. Placement and checksums
// depend on it, so it is part of the stored format.
constexpr uint64_t mix64(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// SplitMix64. Unlike the standard distributions, its output never depends on a library version.
class Random {
 public:
  explicit constexpr Random(uint64_t seed) : state_(seed) {}

  constexpr uint64_t next() { return mix64(state_ += 0x9e3779b97f4a7c15); }
  // A number in [0, bound). Requires bound > 0.
  constexpr uint64_t below(uint64_t bound) { return next() % bound; }

 private:
  uint64_t state_;
};

// Unpredictable bytes, fit for keys.
void fill_unpredictable(std::span<std::byte> bytes);

// An unpredictable number other than zero, fit for an id that nobody allocates.
uint64_t unique_id();

}  // namespace spate
