// Remote calls, whatever carries them.
//
// A call is a small message with bulk data beside it. The caller names the memory for both
// directions before it sends, and gets it back only through its callback. That is all that a
// transport needs in order to move the bulk one-sided, between registered buffers.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/result.h"
#include "base/units.h"
#include "wire/codec.h"
#include "wire/handshake_generated.h"
#include "wire/method.h"
#include "wire/token.h"

namespace spate::io {

using wire::Lane;

inline constexpr size_t max_message_bytes = 16 * mib;
inline constexpr size_t max_bulk_bytes = 16 * mib;  // A payload, or the segments of one reply.
inline constexpr size_t max_segments = 1024;

struct Call {
  wire::Method method{};
  Buffer message;
  Buffer payload;
  // Segment i of the reply is written at the start of landing[i].
  std::vector<Buffer> landing;
  // Runs from when the calls ahead of this one, to the same address and lane, stop being answered.
  Duration timeout{};
};

// The other end of a connection, as handlers see it. Its address tells callers apart.
struct Peer {
  // No reply can reach it any more.
  std::atomic<bool> is_gone = false;
  // Null if it holds the cluster's key. It may have expired, or been revoked, since it connected.
  std::shared_ptr<const wire::TokenT> token;
};

struct Request {
  wire::Method method{};
  Buffer message;
  Buffer payload;  // Aligned to a page.
  // The most bulk that the reply may carry. The server has reserved memory for that much.
  size_t reply_room_bytes = 0;
  // Null if the transport has no connections.
  std::shared_ptr<const Peer> peer;

  const wire::TokenT* token() const { return peer ? peer->token.get() : nullptr; }
};

struct Reply {
  Buffer message;
  // For the caller, the filled part of each landing buffer.
  std::vector<Buffer> segments;
};

// The calling side. It belongs to one Scheduler: calls are made and completed there.
class Network {
 public:
  virtual ~Network() = default;

  // Connects if need be, and sends once. `done` never runs inside this call, and once it runs the
  // transport has let go of the call's buffers. Besides the server's own errors it may get
  // ENOTCONN (no connection, or it broke), ETIMEDOUT, EKEYREJECTED (wrong key),
  // EKEYEXPIRED or EKEYREVOKED (a token), EPROTO, EPROTONOSUPPORT or EMSGSIZE.
  virtual void call(const std::string& address, Lane lane, Call call, Callback<Reply> done) = 0;

  // Fails every outstanding call to the address with ENOTCONN, soon but not inside this call. For
  // when a peer is known to be gone, and its timeouts are not worth waiting for.
  virtual void disconnect(const std::string& address) = 0;

  // Whether any connection is encrypted.
  virtual bool uses_tls() const { return false; }
};

// The serving side. The callback must be called once, from any thread.
using Handler = std::function<void(Request, Callback<Reply>)>;

// Whether the same request may succeed if sent again. It may or may not have taken effect.
inline bool is_transient(const Error& error) {
  return error.code == ENOTCONN || error.code == ETIMEDOUT || error.code == EAGAIN ||
         error.code == EREMCHG;
}

template <class Message>
Call make_call(const Message& message, Duration timeout, Buffer payload = {}) {
  return {.method = wire::Procedure<Message>::method,
          .message = wire::encode(message),
          .payload = std::move(payload),
          .timeout = timeout};
}

// Adapts a callback for a decoded reply to one for the reply's bytes.
template <class Message>
Callback<Reply> decoding(Callback<Message> done) {
  return [done = std::move(done)](Result<Reply> reply) mutable {
    if (!reply) return done(fail(std::move(reply).error()));
    done(wire::decode<Message>(reply->message.span()));
  };
}

template <class Message>
void call(Network& network, const std::string& address, Lane lane, const Message& message,
          Duration timeout, Callback<wire::ReplyTo<Message>> done) {
  network.call(address, lane, make_call(message, timeout), decoding(std::move(done)));
}

template <class Message>
Result<Reply> make_reply(const Result<Message>& message) {
  if (!message) return fail(message.error());
  return Reply{.message = wire::encode(*message)};
}

}  // namespace spate::io
