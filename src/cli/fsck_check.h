// The checks of `spate fsck`: of each chain's chunks, and then of the metadata.
#pragma once

#include "cli/fsck_cluster.h"
#include "cli/fsck_report.h"
#include "cli/progress.h"

namespace spate::cli {

// With `deep`, every replica also reads every chunk, and mends what it can. Fails only if the
// checks could not be finished; `report` then has what was found so far.
Result<> check_cluster(FsckCluster& cluster, bool deep, FsckReport& report, Progress& progress);

}  // namespace spate::cli
