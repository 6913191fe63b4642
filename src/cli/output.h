// What commands write to their caller.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace spate::cli {

// Writes to standard output, unbuffered. SIGPIPE is ignored, so a reader that has gone gives
// EPIPE: return that, and the command ends quietly.
Result<> print(std::string_view text);

// A name for standard output. As ls does, it spares a terminal control characters, and gives a
// program the very bytes.
std::string displayed(const std::string& name);

// Writes "spate: message" to standard error, with control characters escaped. Thread-safe.
void report(std::string_view message);

}  // namespace spate::cli
