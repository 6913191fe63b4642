// The FUSE mount of one client.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/client.h"

namespace spate::fuse {

// The type that /proc/self/mountinfo shows. A mount's source there is its cluster's HOST:PORT[,…].
inline constexpr std::string_view file_system_type = "fuse.spate";

// How long the kernel may keep a name or attributes, outside sealed trees. Absent names it does not
// keep.
inline constexpr Duration cache_lifetime = 1s;
inline constexpr double cache_seconds = to_seconds(cache_lifetime);

struct MountOptions {
  std::string mount_point;
  std::string source;
  bool read_only = false;
  // Flags of mount(8), such as "noexec". Set-id bits and devices have no effect without "suid" and
  // "dev", which only root may give. Of two that contradict each other, the later holds.
  std::vector<std::string> kernel_options;
};

// Whether this process can use FUSE at all; the error says what to do about it.
Result<> check_available();

// Mounts, calls `on_mounted`, and serves until the mount point is unmounted or the process gets
// SIGINT, SIGTERM or SIGHUP, which must not be blocked in the calling thread. Then stores what is
// still buffered, or dirty in shared mappings, and unmounts. A mount left at the mount point by a
// dead process is replaced.
Result<> serve_mount(client::Client& client, const MountOptions& options,
                     const std::function<void()>& on_mounted);

// Unmounts, through fusermount3 when not root. EBUSY while it is in use, unless `lazily`.
Result<> unmount(const std::string& mount_point, bool lazily);

}  // namespace spate::fuse
