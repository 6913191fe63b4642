// Flags from a TOML file.
#pragma once

#include <string>

#include "cli/command.h"

namespace spate::cli {

// Stores the file's value in each of the command's flags that is not given yet: that in the
// command's own table, or else that at the top level. Keys are checked for every command.
Result<> apply_config_file(const std::string& path, Program& program, Command& command);

}  // namespace spate::cli
