#include "capi/boundary.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "spate/spate.h"

namespace spate::capi {
namespace {

constexpr size_t max_struct_bytes = 4096;

// Fixed, so that reporting cannot itself fail. There is room for the longest path and a cause.
thread_local std::array<char, 5 * 1024> last_error{};

}  // namespace

int report(int code, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return -code;
}

Result<> check_present(const void* pointer, std::string_view name) {
  if (pointer == nullptr) return fail(EINVAL, "`{}` is NULL", name);
  return {};
}

Result<> check_flags(uint32_t flags, uint32_t known) {
  if ((flags & ~known) != 0) return fail(EINVAL, "this call takes no flags {:#x}", flags & ~known);
  return {};
}

Result<> check_size(size_t size, size_t min_size, std::string_view name) {
  if (size < min_size || size > max_struct_bytes) {
    return fail(EINVAL, "the size of {0} is given as {1}; it should be sizeof({0})", name, size);
  }
  return {};
}

Result<> copy_in(const void* theirs, size_t their_size, void* ours, size_t our_size,
                 std::string_view name) {
  const std::span bytes(static_cast<const std::byte*>(theirs), their_size);
  if (!std::ranges::all_of(bytes.subspan(std::min(their_size, our_size)),
                           [](std::byte value) { return value == std::byte{0}; })) {
    return fail(E2BIG, "{} sets a field that this version of libspate does not know", name);
  }
  copy_out(theirs, their_size, ours, our_size);
  return {};
}

void copy_out(const void* ours, size_t our_size, void* theirs, size_t their_size) {
  const size_t shared = std::min(our_size, their_size);
  std::memcpy(theirs, ours, shared);
  std::memset(static_cast<std::byte*>(theirs) + shared, 0, their_size - shared);
}

}  // namespace spate::capi

const char* spate_last_error() { return spate::capi::last_error.data(); }
