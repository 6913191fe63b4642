// The meta servers' procedures for checking the file system.
#pragma once

#include <cstddef>

#include "wire/meta_audit_generated.h"
#include "wire/method.h"

namespace spate::wire {

// The most inodes in a NamesRequest or an InspectRequest.
inline constexpr size_t max_audit_inodes = 4096;

template <>
struct Procedure<AuditRequestT> : ProcedureIs<Method::audit, AuditReplyT> {};
template <>
struct Procedure<LinksRequestT> : ProcedureIs<Method::links, LinksReplyT> {};
template <>
struct Procedure<NamesRequestT> : ProcedureIs<Method::names, NamesReplyT> {};
template <>
struct Procedure<InspectRequestT> : ProcedureIs<Method::inspect, InspectReplyT> {};

}  // namespace spate::wire
