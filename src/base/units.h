// Units of size and time, and the arithmetic that goes with them.
#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

namespace spate {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
// For timeouts and intervals. Never stored or sent.
using TimePoint = std::chrono::steady_clock::time_point;
// For file times and for expiry that must outlast a restart.
using WallTime = std::chrono::system_clock::time_point;

inline constexpr uint64_t kib = 1024;
inline constexpr uint64_t mib = 1024 * kib;
inline constexpr uint64_t gib = 1024 * mib;

constexpr int64_t unix_seconds(WallTime time) {
  return std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count();
}

constexpr int64_t unix_nanoseconds(WallTime time) {
  return Duration(time.time_since_epoch()).count();
}

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

constexpr uint64_t round_down(uint64_t value, uint64_t step) { return value / step * step; }
constexpr uint64_t round_up(uint64_t value, uint64_t step) {
  return round_down(value + step - 1, step);
}

// The number inside a strong id or version.
template <class Id>
constexpr auto raw(Id id) {
  return std::to_underlying(id);
}

}  // namespace spate
