// The procedures and limits of tokens.
#pragma once

#include "base/units.h"
#include "wire/method.h"
#include "wire/token_generated.h"

namespace spate::wire {

inline constexpr size_t max_tokens = 10'000;
inline constexpr size_t max_token_name_bytes = 64;
// Encoded. It has to fit in a greeting and, as text, in a key file.
inline constexpr size_t max_token_bytes = 2560;
inline constexpr Duration max_token_lifetime = 366 * 24h;
// A server that has not heard from the store for this long serves no token.
inline constexpr Duration roll_lifetime = 10s;

inline bool has_expired(const TokenT& token, WallTime now) {
  return token.expires_s != 0 && unix_seconds(now) >= token.expires_s;
}

template <>
struct Procedure<TokenRequestT> : ProcedureIs<Method::token, TokenReplyT> {};
template <>
struct Procedure<RollRequestT> : ProcedureIs<Method::roll, RollReplyT> {};

}  // namespace spate::wire
