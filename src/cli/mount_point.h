// Mount points on this machine, handled so that one left by a dead process does no harm.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"
#include "cli/mounted_paths.h"

namespace spate::cli {

// The path as the kernel's mount table would have it: absolute, and without symlinks. Its last
// parts need not exist.
Result<std::string> real_path(const std::string& path);

// The SpateFS mount at a real path, if there is one; and its cluster, HOST:PORT[,…].
std::optional<VisibleMount> mount_at(const std::string& mount_point);
std::optional<std::string> mounted_cluster(const std::string& mount_point);

// Whether the process behind the mount has gone.
bool is_stale_mount(const std::string& mount_point);

}  // namespace spate::cli
