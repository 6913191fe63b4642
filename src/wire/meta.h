// The meta servers' procedures, and the limits of the namespace.
#pragma once

#include <cerrno>

#include "base/units.h"
#include "wire/lease.h"
#include "wire/meta_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr size_t max_name_bytes = 255;
inline constexpr size_t max_path_bytes = 4095;
inline constexpr uint32_t max_links = 65'000;  // Of one file.
inline constexpr size_t max_attribute_name_bytes = 255;
inline constexpr size_t max_attribute_value_bytes = 64 * kib;
// Of one inode: the names, each with a NUL after it, and those together with the values.
inline constexpr size_t max_attribute_list_bytes = 64 * kib;
inline constexpr size_t max_attribute_bytes = 1 * mib;
inline constexpr size_t max_nested_quotas = 16;
inline constexpr size_t max_lookups = 256;  // In one request.

// The error of a change that needs a backed file to be recalled first.
inline constexpr int needs_recall = EMEDIUMTYPE;

inline constexpr Duration grant_lifetime = 1h;

// Visits a request; or, of several lookups, each one's.
template <class Request>
void for_each_part(Request& request, const auto& visit) {
  if constexpr (requires { request.lookups; }) {
    for (const auto& lookup : request.lookups) {
      if (lookup->stat) visit(*lookup->stat);
      if (lookup->open) visit(*lookup->open);
    }
  } else {
    visit(request);
  }
}

// Visits each inode in a reply, with its grant or null.
template <class Reply>
void for_each_inode(Reply& reply, const auto& visit) {
  if constexpr (requires { reply.outcomes; }) {
    for (const auto& outcome : reply.outcomes) for_each_inode(*outcome, visit);
  } else if constexpr (requires { reply.entries; }) {
    for (const auto& entry : reply.entries) for_each_inode(*entry, visit);
  } else if constexpr (requires { reply.grant; }) {
    if (reply.inode) visit(*reply.inode, reply.grant.get());
  } else if constexpr (requires { reply.inode; }) {
    visit(*reply.inode, nullptr);
  }
}

template <>
struct Procedure<StatRequestT> : ProcedureIs<Method::stat, InodeReplyT> {};
template <>
struct Procedure<OpenRequestT> : ProcedureIs<Method::open, OpenReplyT> {};
template <>
struct Procedure<LookupsRequestT> : ProcedureIs<Method::lookups, LookupsReplyT> {};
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
struct Procedure<LinkRequestT> : ProcedureIs<Method::link, InodeReplyT> {};
template <>
struct Procedure<AllocateRequestT> : ProcedureIs<Method::allocate, InodeReplyT> {};
template <>
struct Procedure<GetAttributeRequestT> : ProcedureIs<Method::get_attribute, GetAttributeReplyT> {};
template <>
struct Procedure<SetAttributeRequestT> : ProcedureIs<Method::set_attribute, InodeReplyT> {};
template <>
struct Procedure<DetachRequestT> : ProcedureIs<Method::detach, EmptyT> {};
template <>
struct Procedure<SetLayoutRequestT> : ProcedureIs<Method::set_layout, InodeReplyT> {};
template <>
struct Procedure<SetQuotaRequestT> : ProcedureIs<Method::set_quota, EmptyT> {};
template <>
struct Procedure<UsageRequestT> : ProcedureIs<Method::usage, UsageReplyT> {};

}  // namespace spate::wire
