// What crosses between C and C++: errors, pointers that may be null, and structs whose size
// depends on the header that the caller was built with.
#pragma once

#include <cerrno>
#include <cstdint>
#include <exception>
#include <new>
#include <string_view>
#include <type_traits>

#include "base/result.h"

namespace spate::capi {

// Keeps `message` for spate_last_error(), and returns -code.
int report(int code, std::string_view message) noexcept;

// Runs the body of an API function, which returns a Result, and gives what C expects.
template <class Body>
auto guarded(Body body) noexcept {
  using Value = typename std::invoke_result_t<Body>::value_type;
  using Return = std::conditional_t<std::is_void_v<Value>, int, Value>;
  try {
    const Result<Value> result = body();
    if (!result) return Return{report(result.error().code, result.error().message)};
    if constexpr (std::is_void_v<Value>) {
      return Return{0};
    } else {
      return *result;
    }
  } catch (const std::bad_alloc&) {
    return Return{report(ENOMEM, "out of memory")};
  } catch (const std::exception& error) {
    return Return{report(EIO, error.what())};
  }
}

// `name` is that of the argument.
Result<> check_present(const void* pointer, std::string_view name);
Result<> check_flags(uint32_t flags, uint32_t known);

// Refuses a size that no version of the struct `name` has had or will have.
Result<> check_size(size_t size, size_t min_size, std::string_view name);

// Copies a caller's struct over ours. What the caller's lacks becomes zero; what ours lacks must
// be zero, or the caller is asking for something that this version would silently ignore.
Result<> copy_in(const void* theirs, size_t their_size, void* ours, size_t our_size,
                 std::string_view name);

// Copies as much of our struct as the caller's holds, and zeroes the rest of it.
void copy_out(const void* ours, size_t our_size, void* theirs, size_t their_size);

}  // namespace spate::capi
