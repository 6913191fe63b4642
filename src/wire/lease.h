// The procedures and limits of clients' leases and locks.
#pragma once

#include "base/units.h"
#include "wire/lease_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr size_t max_open_files = size_t{1} << 20;  // Distinct files, per client.
inline constexpr size_t max_locked_files = 65'536;         // Per client.
inline constexpr size_t max_held_seals = 1024;             // Per client.
inline constexpr size_t max_lock_ranges = 4000;            // Per client, file and family.

inline constexpr Duration lease_renewal_interval = 1s;
// Each client chooses its own lifetime, within these limits.
inline constexpr Duration lease_lifetime = 60s;
inline constexpr Duration min_lease_lifetime = 3s;
inline constexpr Duration max_lease_lifetime = 10min;
// An expired lease keeps its outcomes for well over the time that a client may go on resending.
inline constexpr Duration outcome_retention = 2h;
inline constexpr Duration max_client_deadline = 1h;

template <>
struct Procedure<LeaseRequestT> : ProcedureIs<Method::lease, LeaseReplyT> {};
template <>
struct Procedure<LockRequestT> : ProcedureIs<Method::lock, LockReplyT> {};

}  // namespace spate::wire
