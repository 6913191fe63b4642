// The refusals that follow from what a token says, on whichever server.
#pragma once

#include <algorithm>
#include <cerrno>

#include "base/result.h"
#include "base/text.h"
#include "wire/meters.h"
#include "wire/token.h"

namespace spate::server {

inline Result<> check_may_change(const wire::TokenT& token) {
  if (token.read_only) return fail(EROFS, "the token is read-only");
  return {};
}

inline Result<> check_has_cache(const wire::TokenT& token, std::string_view name) {
  if (std::ranges::count(token.caches, name) > 0) return {};
  return fail(EACCES, "the token does not cover the cache {:.200}", printable(name));
}

inline std::unexpected<Error> refuse_token(wire::Method method) {
  return fail(EPERM, "this needs the cluster's key, not a token (procedure {})",
              wire::metered_methods()[wire::metered_position(method)].name);
}

}  // namespace spate::server
