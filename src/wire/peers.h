// The procedures and limits of clients' caches.
#pragma once

#include "wire/peers_generated.h"
#include "wire/storage.h"

namespace spate::wire {

inline constexpr size_t max_group_members = 2048;
inline constexpr size_t max_group_name_bytes = 128;
inline constexpr uint32_t max_cached_block_bytes = 1 * mib;

template <>
struct Procedure<PeersRequestT> : ProcedureIs<Method::peers, PeersReplyT> {};
template <>
struct Procedure<PeerHelloRequestT> : ProcedureIs<Method::peer_hello, EmptyT> {};
template <>
struct Procedure<PeerReadRequestT> : ProcedureIs<Method::peer_read, PeerReadReplyT> {};

}  // namespace spate::wire
