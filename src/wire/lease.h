// The procedures and limits of clients' leases and locks.
#pragma once

#include "base/units.h"
#include "wire/lease_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr size_t max_open_files = size_t{1} << 20;  // Distinct files, per client.

inline constexpr Duration lease_renewal_interval = 1s;
inline constexpr Duration lease_lifetime = 60s;
// An expired lease keeps its outcomes for well over the time that a client may go on resending.
inline constexpr Duration outcome_retention = 2h;
inline constexpr Duration max_client_deadline = 1h;

template <>
struct Procedure<LeaseRequestT> : ProcedureIs<Method::lease, LeaseReplyT> {};
template <>
struct Procedure<LockRequestT> : ProcedureIs<Method::lock, LockReplyT> {};

}  // namespace spate::wire
