// The FUSE mount of one client.
#pragma once

#include <functional>
#include <string>

#include "client/client.h"

namespace spate::fuse {

// The type that /proc/self/mountinfo shows. A mount's source there is its cluster's HOST:PORT[,…].
inline constexpr std::string_view file_system_type = "fuse.spate";

struct MountOptions {
  std::string mount_point;
  std::string source;
};

// Whether this process can use FUSE at all; the error says what to do about it.
Result<> check_available();

// Mounts, calls `on_mounted`, and serves until the mount point is unmounted or the process gets
// SIGINT, SIGTERM or SIGHUP, which must not be blocked in the calling thread. Then flushes what is
// still buffered and unmounts. A mount left at the mount point by a dead process is replaced.
Result<> serve_mount(client::Client& client, const MountOptions& options,
                     const std::function<void()>& on_mounted);

// Unmounts, through fusermount3 when not root. EBUSY while it is in use, unless `lazily`.
Result<> unmount(const std::string& mount_point, bool lazily);

}  // namespace spate::fuse
