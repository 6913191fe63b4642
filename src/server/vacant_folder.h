// Whether a folder is free to be taken over.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace spate::server {

// True if the folder is missing or empty. The root of a fresh file system counts as empty, and so
// does a folder that holds only `leftover`.
Result<bool> is_vacant_folder(const std::string& folder, std::string_view leftover = {});

}  // namespace spate::server
