// A bounded look into a tree, to choose how to remove it.
#pragma once

#include "client/client.h"

namespace spate::cli {

// Removing this many entries one by one takes about as long as the wait after a detach.
inline constexpr uint32_t surveyed_entries = 1000;

// Whether the directory `top` holds more than `surveyed_entries` at all depths, and the caller may
// remove each of those that were seen.
Result<bool> is_worth_detaching(client::Client& client, const wire::CallerT& caller,
                                const wire::InodeT& top);

}  // namespace spate::cli
