// Extended attributes. Each is a key of its own, and the inode keeps the sum of their sizes.
#pragma once

#include <string_view>

#include "meta/inodes.h"

namespace spate::meta {

// Whether an attribute can be stored under this name.
bool is_attribute_name(std::string_view name);

Result<bool> has_capabilities(Inodes& inodes, const Inode& file);
// A file that is altered or given away loses its capabilities. The caller saves it.
Result<> drop_capabilities(Inodes& inodes, Inode& file);

}  // namespace spate::meta
