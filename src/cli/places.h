// Turns the paths that users type into places, connecting to the clusters that they name.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/cluster_flags.h"
#include "cli/volume.h"

namespace spate::cli {

inline constexpr std::string_view remote_prefix = "spate://";

struct ClusterPath {
  std::string cluster;  // Empty for that of the flags or the environment.
  std::string path;
  std::optional<VisibleMount> mount;  // If it was named through one.
};

// Reads spate:///PATH, spate://HOST:PORT/PATH or a path under a mount. Any other gives nothing.
// `follow` says whether a symlink that is the last name will be followed.
Result<std::optional<ClusterPath>> parse_cluster_path(const std::vector<VisibleMount>& mounts,
                                                      const std::string& text, bool follow);

// A path that a command reaches only through the client library: the settings for a client of its
// cluster, and the path within that.
struct DirectPlace {
  client::Options options;
  std::string path;
};
Result<DirectPlace> find_direct_place(ClusterFlags flags, const std::string& text, bool to_change);

// Such a path is no misuse: it fails as a missing file does.
bool is_missing_under_mount(const std::vector<VisibleMount>& mounts, const std::string& text);

// The error for a command that needs a path in a cluster and was given `text`.
std::unexpected<Error> fail_outside_cluster(const std::string& text);

// The last name in `text`, whatever slashes follow it. Empty for a root.
std::string last_name(std::string_view text);

struct ResolvedPlace {
  Place place;
  bool in_cluster = false;
  bool is_mount_point = false;
  bool is_read_only = false;  // Named through a read-only mount.
};

// Reports each failure and goes on to the next place, unless the output's reader has gone.
Result<> for_each_place(const std::vector<ResolvedPlace>& places,
                        const std::function<Result<>(const Place&)>& action);

// Owns the volumes, and so must outlive the places. For one thread.
class Places {
 public:
  explicit Places(ClusterFlags flags);
  ~Places();

  // A path under a mount goes straight to the mount's cluster, which is faster; or through the
  // kernel, if a read-only mount is above or below it, or this user lacks the cluster's key.
  Result<ResolvedPlace> resolve(const std::string& text, bool follow);

  // The same for several, each of which must be in a cluster.
  Result<std::vector<ResolvedPlace>> resolve_in_clusters(const std::vector<std::string>& texts,
                                                         bool follow);

  Volume& local() const { return *local_; }

 private:
  struct Connection {
    std::unique_ptr<client::Client> client;
    std::unique_ptr<Volume> volume;
  };

  // Whether the kernel and the cluster mean the same by the folder that holds `text`. False if the
  // kernel cannot find it, and ESTALE if they differ.
  Result<bool> has_same_folder(Volume& volume, const VisibleMount& mount,
                               const std::string& text) const;
  Result<Volume*> connect(const std::string& cluster);

  const ClusterFlags flags_;
  const std::vector<VisibleMount> mounts_ = visible_mounts();
  const std::unique_ptr<Volume> local_ = make_local_volume(mounts_);
  std::vector<Connection> connections_;
  std::map<std::string, Result<Volume*>> volumes_;  // By ClusterPath::cluster.
};

}  // namespace spate::cli
