#include "base/check.h"

#include <cstdlib>

#include "base/log.h"

namespace spate {

void check_failed(const char* condition, const char* file, int line) {
  log::error("broken invariant at {}:{}: {}", file, line, condition);
  std::abort();
}

}  // namespace spate
