#include "cli/cluster_file.h"

#include "cli/places.h"

namespace spate::cli {

Result<ClusterFile> ClusterFile::find(ClusterFlags flags, const std::string& text, Intent intent) {
  const std::vector<VisibleMount> mounts = visible_mounts();
  const std::optional<ClusterPath> remote = SPATE_TRY(parse_cluster_path(mounts, text, true));
  if (!remote) {
    if (is_missing_under_mount(mounts, text)) return fail_system(ENOENT, text);
    return fail_outside_cluster(text);
  }
  if (intent == Intent::change && remote->mount && remote->mount->read_only) {
    return fail_system(EROFS, text);
  }
  if (!remote->cluster.empty()) flags.cluster = remote->cluster;
  ClusterFile file{.client = SPATE_TRY(flags.connect())};
  file.inode = SPATE_TRY(about(text, file.client->stat(file.caller, {.path = remote->path}, true)));
  return file;
}

}  // namespace spate::cli
