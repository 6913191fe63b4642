// What commands write to their caller.
#pragma once

#include <string_view>

#include "base/result.h"

namespace spate::cli {

// Writes to standard output, unbuffered. SIGPIPE is ignored, so a reader that has gone gives
// EPIPE: return that, and the command ends quietly.
Result<> print(std::string_view text);

// Writes "spate: message" to standard error, with control characters escaped. Thread-safe.
void report(std::string_view message);

}  // namespace spate::cli
