// The manager's procedures.
//
// Errors with a meaning of their own here:
//   EIDRM            to a heartbeat: the node has been removed, and should stop
//   ENOMSG           to a heartbeat: send it again with the routing that the node remembers
//   ENOTRECOVERABLE  to `remove` or `abandon`: it needs `force`, and the message says what that may
//                    lose
#pragma once

#include "base/units.h"
#include "wire/cluster_generated.h"
#include "wire/common_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr uint32_t max_replicas = 5;
inline constexpr uint32_t max_meta_servers = 128;
inline constexpr Duration heartbeat_interval = 500ms;
// How long a heartbeat's reply lets a disk serve, by the node's clock; and how long the manager
// waits, by its own, before a chain goes on without the disk. The gap allows for clocks whose rates
// differ by a fifth.
inline constexpr Duration node_lease = 2500ms;
inline constexpr Duration failure_timeout = 3s;

// These keep the catalogue within the store's limit on a value.
inline constexpr size_t max_caches = 128;
inline constexpr size_t max_cache_name_bytes = 128;
inline constexpr uint64_t min_cache_bytes = mib;
inline constexpr uint64_t max_cache_bytes = uint64_t{1} << 60;
inline constexpr uint64_t default_cache_bytes = 16 * gib;
inline constexpr Duration max_cache_ttl = 3650 * 24h;

template <>
struct Procedure<CacheRequestT> : ProcedureIs<Method::cache, EmptyT> {};
template <>
struct Procedure<TableRequestT> : ProcedureIs<Method::table, TableReplyT> {};
template <>
struct Procedure<RoutingRequestT> : ProcedureIs<Method::routing, RoutingReplyT> {};
template <>
struct Procedure<HeartbeatRequestT> : ProcedureIs<Method::heartbeat, HeartbeatReplyT> {};
template <>
struct Procedure<MetaHeartbeatRequestT> : ProcedureIs<Method::meta_heartbeat, RoutingReplyT> {};
template <>
struct Procedure<StatusRequestT> : ProcedureIs<Method::status, StatusReplyT> {};
template <>
struct Procedure<NodeRequestT> : ProcedureIs<Method::node, EmptyT> {};

}  // namespace spate::wire
