// How a cluster's status is shown, by `status`, `node`, `up` and the dashboard.
#pragma once

#include <string>
#include <vector>

#include "cli/json.h"
#include "wire/cluster.h"

namespace spate::cli {

// Someone who asks how the cluster is wants to hear of an outage, not to wait it out.
inline constexpr Duration status_deadline = 5s;

JsonObject status_json(const wire::StatusReplyT& status);
std::vector<JsonObject> nodes_json(const wire::StatusReplyT& status);
std::string nodes_table(const wire::StatusReplyT& status);

// All zeros if the reply has none.
wire::RecoveryT recovery_of(const wire::StatusReplyT& status);
// "12 chains and 1.5 GiB left".
std::string work_left(const wire::RecoveryT& recovery);

}  // namespace spate::cli
