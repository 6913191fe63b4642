// The procedure that reads a server's meters, and what they tell apart.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "base/units.h"
#include "wire/meters_generated.h"
#include "wire/method.h"

namespace spate::wire {

// A count is of the latencies up to its bound, and above the one before. One more has the rest.
inline constexpr auto latency_bounds =
    std::to_array<Duration>({10us, 20us, 50us, 100us, 200us, 500us, 1ms, 2ms, 5ms, 10ms, 20ms, 50ms,
                             100ms, 200ms, 500ms, 1s, 2s, 5s, 10s});
inline constexpr size_t latency_count_size = latency_bounds.size() + 1;

inline constexpr size_t max_metered_clients = 256;

// So that a storm of small requests ranks beside a stream of large ones.
template <class Number>
Number busyness(Number requests, Number bytes) {
  return requests * (64 * kib) + bytes;
}

struct MeteredMethod {
  Method method;
  std::string_view name;
  Work work = Work::other;
};

// In order of number, but for the last, which stands for any that is not listed.
std::span<const MeteredMethod> metered_methods();
size_t metered_position(Method method);

template <>
struct Procedure<MetersRequestT> : ProcedureIs<Method::meters, MetersReplyT> {};

}  // namespace spate::wire
