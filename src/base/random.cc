#include "base/random.h"

#include <sys/random.h>

#include <cerrno>

#include "base/check.h"

namespace spate {

void fill_unpredictable(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t filled = getrandom(bytes.data(), bytes.size(), 0);
    SPATE_CHECK(filled > 0 || errno == EINTR);
    if (filled > 0) bytes = bytes.subspan(filled);
  }
}

uint64_t unique_id() {
  uint64_t id = 0;
  while (id == 0) fill_unpredictable(std::as_writable_bytes(std::span(&id, 1)));
  return id;
}

}  // namespace spate
