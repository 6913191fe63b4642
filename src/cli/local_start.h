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

struct StartedCluster {
  std::string address;    // The meta server's.
  uint32_t nodes = 0;     // Without those that were removed.
  std::string caveat;     // For the user. Empty if the cluster is healthy.
  std::string dashboard;  // Its URL. Empty if there is none.
};

// Returns once the mount answers, and the cluster is healthy or else writable and slow to heal. On
// failure, or a stop signal, it first stops what it started, unless the cluster must run for the
// user to mend it. The caller holds the folder's lock.
Result<StartedCluster> start_cluster(const DataFolder& folder, LocalPlan plan,
                                     const StopSignals& signals);

}  // namespace spate::cli
