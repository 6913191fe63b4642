// Stops the processes of a local cluster. The caller holds the data folder's lock.
#pragma once

#include <string>
#include <vector>

#include "cli/data_folder.h"

namespace spate::cli {

// Asks those that are alive to stop, and waits until they have. One that takes too long is killed.
Result<> stop_processes(const DataFolder& folder, const std::vector<std::string>& names);

enum class IfBusy { refuse, detach };

// Unmounts, and then stops every process. If a busy mount is refused, the servers keep running.
Result<> stop_cluster(const DataFolder& folder, IfBusy if_busy);

}  // namespace spate::cli
