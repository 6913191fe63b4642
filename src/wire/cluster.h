// The manager's procedures.
#pragma once

#include "base/units.h"
#include "wire/cluster_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr uint32_t max_replicas = 5;
inline constexpr Duration heartbeat_interval = 500ms;

template <>
struct Procedure<RoutingRequestT> : ProcedureIs<Method::routing, RoutingReplyT> {};
template <>
struct Procedure<HeartbeatRequestT> : ProcedureIs<Method::heartbeat, HeartbeatReplyT> {};
template <>
struct Procedure<StatusRequestT> : ProcedureIs<Method::status, StatusReplyT> {};

}  // namespace spate::wire
