// How much memory this process can count on.
#pragma once

#include <cstdint>

namespace spate {

// The machine's memory, or less if a version 2 control group above the process says so.
uint64_t memory_limit_bytes();

}  // namespace spate
