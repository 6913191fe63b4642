// Copies files and trees between any two volumes, many files at a time.
#pragma once

#include <vector>

#include "cli/volume.h"

namespace spate::cli {

struct Copy {
  Place source;
  Place target;  // The copy itself, not the directory that will hold it.
};

// With `recursive`, also copies directories, and keeps symlinks, special files, hard links,
// permissions and mtimes. Reports each file that fails and goes on; the error that it then returns
// has no message.
Result<> copy_all(const std::vector<Copy>& copies, bool recursive);

}  // namespace spate::cli
