// The meta servers' procedures, and the limits of the namespace.
#pragma once

#include "base/units.h"
#include "wire/meta_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr size_t max_name_bytes = 255;
inline constexpr size_t max_path_bytes = 4095;
inline constexpr size_t max_open_files = size_t{1} << 20;  // Distinct files, per client.

inline constexpr Duration grant_lifetime = 1h;
inline constexpr Duration lease_renewal_interval = 1s;
inline constexpr Duration lease_lifetime = 60s;
// An expired lease keeps its outcomes for well over the time that a client may go on resending.
inline constexpr Duration outcome_retention = 2h;
inline constexpr Duration max_client_deadline = 1h;

template <>
struct Procedure<StatRequestT> : ProcedureIs<Method::stat, InodeReplyT> {};
template <>
struct Procedure<OpenRequestT> : ProcedureIs<Method::open, OpenReplyT> {};
template <>
struct Procedure<GrantRequestT> : ProcedureIs<Method::grant, OpenReplyT> {};
template <>
struct Procedure<MakeRequestT> : ProcedureIs<Method::make, InodeReplyT> {};
template <>
struct Procedure<RemoveRequestT> : ProcedureIs<Method::remove, EmptyT> {};
template <>
struct Procedure<RenameRequestT> : ProcedureIs<Method::rename, EmptyT> {};
template <>
struct Procedure<ListRequestT> : ProcedureIs<Method::list, ListReplyT> {};
template <>
struct Procedure<ChangeRequestT> : ProcedureIs<Method::change, InodeReplyT> {};
template <>
struct Procedure<PublishRequestT> : ProcedureIs<Method::publish, InodeReplyT> {};
template <>
struct Procedure<LeaseRequestT> : ProcedureIs<Method::lease, LeaseReplyT> {};

}  // namespace spate::wire
