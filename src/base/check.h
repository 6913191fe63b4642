// Invariants, checked in every build. Bad input from a peer, a disk or a user is never a broken
// invariant: it gets a Result.
#pragma once

namespace spate {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace spate

#define SPATE_CHECK(...) \
  ((__VA_ARGS__) ? static_cast<void>(0) : ::spate::check_failed(#__VA_ARGS__, __FILE__, __LINE__))
