// The SpateFS mounts that this process sees, and what a path under one is called in its cluster.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spate::cli {

struct VisibleMount {
  dev_t device = 0;
  std::string root;  // The cluster's folder that appears at `point`: "/" unless bind-mounted.
  std::string point;
  std::string cluster;  // HOST:PORT[,…]
  bool read_only = false;
};

struct MountedPath {
  VisibleMount mount;
  std::string path;  // In the cluster.
};

// The SpateFS mounts in the text of /proc/self/mountinfo.
std::vector<VisibleMount> parse_visible_mounts(std::string_view mountinfo);

// Empty if /proc is not there.
std::vector<VisibleMount> visible_mounts();

// `path` is absolute and has no symlinks or dots. `device` is that of the file, or of its folder:
// it tells the mount in use from those that are covered by others.
std::optional<MountedPath> match_mount(const std::vector<VisibleMount>& mounts,
                                       std::string_view path, dev_t device);

// Whether a read-only mount is somewhere below `top`.
bool holds_read_only_mount(const std::vector<VisibleMount>& mounts, const MountedPath& top);

// Has the kernel resolve `path`, since a symlink may lead into or out of a mount. Its last name
// need not exist, and is followed only if `follow`.
std::optional<MountedPath> find_mounted_path(const std::vector<VisibleMount>& mounts,
                                             const std::string& path, bool follow);

}  // namespace spate::cli
