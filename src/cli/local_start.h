// Starts whatever a local cluster lacks.
#pragma once

#include <string>

#include "cli/daemon.h"
#include "cli/data_folder.h"

namespace spate::cli {

inline constexpr uint16_t default_port = 7420;

struct LocalPlan {
  wire::LocalSettingsT settings;
  // If the settings name no port: whether to try the default before taking any free one.
  bool try_default_port = true;
  std::string mount_point;  // A real path.
};

// Returns the meta server's address once the cluster is healthy and the mount answers. On failure,
// or a stop signal, it first stops what it started. The caller holds the folder's lock.
Result<std::string> start_cluster(const DataFolder& folder, LocalPlan plan,
                                  const StopSignals& signals);

}  // namespace spate::cli
