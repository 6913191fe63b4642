// The two ways in which mount(8) runs this program for a line of fstab:
//
//   mount.spate SOURCE MOUNT [-sfnv] [-o OPTIONS]    for the type spate
//   spate SOURCE MOUNT -o OPTIONS                    for fuse.spate, by way of mount.fuse3
//
// Both come down to `spate mount --detach`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace spate::cli {

struct HelperCall {
  std::string source;
  std::string mount_point;
  bool read_only = false;
  bool fake = false;
  bool verbose = false;
  std::vector<std::string> kernel_options;
  std::vector<std::string> flags;  // For `spate mount`.
};

// `invoked_as` is argv[0], and `words` are the rest.
bool is_helper_call(Program& program, std::string_view invoked_as,
                    const std::vector<std::string>& words);

// `mount` is the command whose flags may be given as options.
Result<HelperCall> parse_helper_call(Command& mount, const std::vector<std::string>& words);

Result<> run_mount_helper(Program& program, const std::vector<std::string>& words);

}  // namespace spate::cli
