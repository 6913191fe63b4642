// Keeps a token holder to what it could reach by a path within its token's directory.
//
// Whoever has the cluster's key is believed when it names an inode. A token holder may have guessed
// the id, so there must be a way to it that is open to its user, or else a pass for it.
#pragma once

#include "meta/procedures.h"

namespace spate::meta {

inline bool holds_token(const Caller* caller) {
  return caller != nullptr && caller->top != InodeId::none;
}

// Whether the caller has a pass with that right. The meta server has checked them all.
bool has_pass(const Caller& caller, InodeId inode, wire::Right right);

// Bounds the paths that `inodes` resolves, and what it changes. ESTALE if a path from `at` would
// start out of reach.
Result<> enter_scope(Inodes& inodes, const Caller& caller, InodeId at, std::string_view path = {});

// For a request that only an open file could make. With `reach`, it may be open in either way.
Result<> check_open(Inodes& inodes, const Caller& caller, InodeId file, wire::Right right);

// Limits a grant to what the caller may do with the file. `may_read_it` says that this is known.
Result<> limit_grant(Context& context, const Caller& caller, const Inode& file, wire::GrantT& grant,
                     bool may_read_it);

inline wire::Right right_for(const wire::GrantRequestT& request) {
  return request.write_reach > 0 ? wire::Right::write : wire::Right::read;
}
inline wire::Right right_for(const auto&) { return wire::Right::write; }

template <class Request>
Result<> check_scope(Inodes& inodes, const Request& request) {
  const Caller& caller = *request.caller;
  if constexpr (requires { request.new_at; }) {
    SPATE_TRY(enter_scope(inodes, caller, request.new_at, request.new_path));
  }
  if constexpr (requires { request.at; }) {
    return enter_scope(inodes, caller, request.at, request.path);
  } else if constexpr (requires { request.directory; }) {
    return enter_scope(inodes, caller, request.directory);
  } else {
    return check_open(inodes, caller, request.inode, right_for(request));
  }
}

// run(), for any caller.
template <class Request>
Result<wire::ReplyTo<Request>> run_in_scope(Context& context, const Request& request) {
  if constexpr (requires { request.caller; }) {
    if (holds_token(request.caller.get())) {
      SPATE_TRY(check_scope(context.inodes, request));
      wire::ReplyTo<Request> reply = SPATE_TRY(run(context, request));
      if constexpr (requires { reply.grant; }) {
        bool may_read_it = false;
        if constexpr (requires { request.read; }) may_read_it = request.read;
        SPATE_TRY(limit_grant(context, *request.caller, *reply.inode, *reply.grant, may_read_it));
      }
      return reply;
    }
  }
  return run(context, request);
}

}  // namespace spate::meta
