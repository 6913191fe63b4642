// Text as people type and read it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace spate {

// Reads "4096", "4k", "4KiB", "1.5G" or "2 TB". Every unit is a power of 1024, in either case.
Result<uint64_t> parse_size(std::string_view text);

// "512 B", "4.0 KiB", "1.5 GiB".
std::string format_size(uint64_t bytes);

// `text` with control characters written as \xNN, safe for a terminal or a log line.
std::string printable(std::string_view text);

// `text` without the white space around it.
std::string_view trim(std::string_view text);

}  // namespace spate
