#include "cli/cluster_file.h"

#include "cli/places.h"

namespace spate::cli {

Result<ClusterFile> ClusterFile::find(ClusterFlags flags, const std::string& text, Intent intent) {
  const DirectPlace place =
      SPATE_TRY(find_direct_place(std::move(flags), text, intent == Intent::change));
  ClusterFile file{.client = SPATE_TRY(client::Client::connect(place.options))};
  file.inode = SPATE_TRY(about(text, file.client->stat(file.caller, {.path = place.path}, true)));
  return file;
}

}  // namespace spate::cli
