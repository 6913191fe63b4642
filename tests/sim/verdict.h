// Ends the program when a seed fails, naming the seed, whether a check found the failure or the
// code broke an invariant, crashed or hung.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>

namespace spate::sim {

// Blames `seed` for whatever goes wrong from now on, such as running for `limit_s` of CPU time.
void watch_seed(uint64_t seed, unsigned limit_s);

[[noreturn]] void fail_seed(std::string_view reason);

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail_seed(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace spate::sim
