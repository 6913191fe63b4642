// What the two ends of a new connection sign to show that they hold the same key.
#pragma once

#include <atomic>
#include <cerrno>
#include <string>

#include "base/random.h"
#include "base/result.h"
#include "base/units.h"
#include "wire/handshake_generated.h"

namespace spate::io {

inline constexpr size_t nonce_bytes = 32;
// The most that a peer not yet trusted can make us allocate.
inline constexpr size_t max_handshake_bytes = 4 * kib;

// How this process names itself to servers. The text must last for good.
inline std::atomic<const char*> program_name = program_invocation_short_name;

inline std::string make_nonce() {
  std::string nonce(nonce_bytes, '\0');
  fill_unpredictable(std::as_writable_bytes(std::span(nonce)));
  return nonce;
}

// Both nonces make a proof useless on another connection; the signer's role, in the other
// direction; and the mark of TLS, on a connection that someone has talked out of it.
struct Transcript {
  wire::Lane lane{};
  std::string client_nonce;
  std::string server_nonce;
  bool has_tls = false;

  std::string signed_by(std::string_view role) const {
    return fmt::format("spate {}{} {} {}{}", has_tls ? "tls-" : "", role, raw(lane), client_nonce,
                       server_nonce);
  }
};

}  // namespace spate::io
