#include "io/tls_link.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <optional>

#include "base/check.h"
#include "base/fork.h"

namespace spate::io {
namespace {

constexpr size_t tls_record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;
// How much one system call moves. A link holds these only while it has bytes in hand.
constexpr size_t tls_send_bytes = 256 * kib;
constexpr size_t tls_receive_bytes = 120 * kib;
constexpr std::string_view psk_identity = "spate";
constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};

// Passes from each link that has sent all that it had to the next that sends.
thread_local std::string spare_ciphertext;

const unsigned char* as_octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

class TlsLink::Session : public std::enable_shared_from_this<Session> {
 public:
  Session(EventLoop& loop, std::unique_ptr<TcpLink> tcp, TlsSide side, std::string secret,
          uint64_t records_per_key)
      : loop_(loop),
        tcp_(std::move(tcp)),
        secret_(std::move(secret)),
        records_per_key_(records_per_key) {
    const ForkGuard guard;
    // Never freed, since threads may outlive main().
    static SSL_CTX* const context = make_context();
    static const BIO_METHOD* const method = make_method();
    ssl_ = SSL_new(context);
    BIO* const bio = BIO_new(method);
    SPATE_CHECK(ssl_ != nullptr && bio != nullptr);
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl_, bio, bio);
    SSL_set_app_data(ssl_, this);
    side == TlsSide::client ? SSL_set_connect_state(ssl_) : SSL_set_accept_state(ssl_);
    // No authority is trusted, so a server that offers a certificate in place of the secret fails.
    if (side == TlsSide::client) SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() {
    const ForkGuard guard;
    SSL_free(ssl_);
  }

  TcpLink& tcp() const { return *tcp_; }

  void shake_hands(Callback<> done) {
    const bool is_complete = advance_handshake();
    flush(false);
    if (failure_) return done(fail(*failure_));
    if (is_complete) return done({});
    tcp_->when_readable([weak = weak_from_this(), this, done = std::move(done)]() mutable {
      if (!weak.expired()) shake_hands(std::move(done));
    });
  }

  Result<size_t> receive(std::span<iovec> into) {
    const ForkGuard guard;
    is_socket_drained_ = false;
    may_hold_input_ = true;
    size_t total = 0;
    for (const iovec& piece : into) {
      for (size_t filled = 0; filled < piece.iov_len && may_hold_input_ && !failure_;) {
        size_t count = 0;
        ERR_clear_error();
        may_hold_input_ = succeeded(SSL_read_ex(ssl_, static_cast<char*>(piece.iov_base) + filled,
                                                piece.iov_len - filled, &count));
        filled += count;
        total += count;
      }
    }
    if (failure_ && total == 0) return fail(*failure_);
    return total;
  }

  Result<size_t> send(std::span<iovec> pieces, bool more) {
    const ForkGuard guard;
    size_t total = 0;
    for (flush(false); !pieces.empty() && unsent_.empty() && !failure_;) {
      while (!pieces.empty() && unsent_.size() < tls_send_bytes && !failure_) {
        total += encrypt_record(pieces);
      }
      flush(more || !pieces.empty());
    }
    if (failure_) return fail(*failure_);
    return total;
  }

  void when_readable(Task task) {
    may_hold_input_ || failure_ ? loop_.post(std::move(task))
                                : tcp_->when_readable(std::move(task));
  }

 private:
  static SSL_CTX* make_context() {
    SSL_CTX* const context = SSL_CTX_new(TLS_method());
    SPATE_CHECK(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, tls_receive_bytes);
    SSL_CTX_set_psk_use_session_callback(
        context, [](SSL* ssl, const EVP_MD*, const unsigned char** identity, size_t* identity_size,
                    SSL_SESSION** session) {
          *identity = as_octets(psk_identity);
          *identity_size = psk_identity.size();
          return make_psk(ssl, session);
        });
    SSL_CTX_set_psk_find_session_callback(
        context, [](SSL* ssl, const unsigned char*, size_t, SSL_SESSION** session) {
          return make_psk(ssl, session);
        });
    return context;
  }

  static int make_psk(SSL* ssl, SSL_SESSION** session) {
    const std::string& secret = static_cast<Session*>(SSL_get_app_data(ssl))->secret_;
    *session = SSL_SESSION_new();
    SPATE_CHECK(*session != nullptr &&
                SSL_SESSION_set1_master_key(*session, as_octets(secret), secret.size()) == 1 &&
                SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256.data())) ==
                    1 &&
                SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION) == 1);
    return 1;
  }

  // Writes are gathered, so that several records go in one system call, and OpenSSL never has to
  // be given the same memory again.
  static const BIO_METHOD* make_method() {
    BIO_METHOD* const method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "spate");
    SPATE_CHECK(method != nullptr);
    BIO_meth_set_write_ex(method, [](BIO* bio, const char* bytes, size_t size, size_t* written) {
      std::string& unsent = static_cast<Session*>(BIO_get_data(bio))->unsent_;
      if (unsent.empty() && unsent.capacity() < tls_send_bytes) unsent.swap(spare_ciphertext);
      unsent.append(bytes, size);
      *written = size;
      return 1;
    });
    BIO_meth_set_read_ex(method, [](BIO* bio, char* bytes, size_t size, size_t* count) {
      *count = static_cast<Session*>(BIO_get_data(bio))->read_socket({bytes, size});
      *count == 0 ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
      return *count == 0 ? 0 : 1;
    });
    BIO_meth_set_ctrl(
        method, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return method;
  }

  size_t read_socket(iovec into) {
    if (is_socket_drained_) return 0;
    const size_t room = into.iov_len;
    const Result<size_t> count = tcp_->receive({&into, 1});
    if (!count) failure_ = count.error();
    is_socket_drained_ = count.value_or(0) < room;
    return count.value_or(0);
  }

  // Of a call to OpenSSL. One that has failed for good sets `failure_`.
  bool succeeded(int outcome) {
    if (outcome == 1) return true;
    if (SSL_get_error(ssl_, outcome) != SSL_ERROR_WANT_READ && !failure_) {
      const char* const reason = ERR_reason_error_string(ERR_get_error());
      failure_ = {ENOTCONN, fmt::format("TLS: {}", reason != nullptr ? reason : "it was ended")};
    }
    return false;
  }

  bool advance_handshake() {
    const ForkGuard guard;
    is_socket_drained_ = false;
    ERR_clear_error();
    if (!succeeded(SSL_do_handshake(ssl_))) return false;
    if (SSL_session_reused(ssl_) != 1) failure_ = {EKEYREJECTED, "TLS began without the secret"};
    return true;
  }

  // Takes what fits off the front of `pieces`, and gives its size.
  size_t encrypt_record(std::span<iovec>& pieces) {
    const auto take = [&pieces](size_t most) {
      iovec& first = pieces.front();
      const std::span<char> taken(static_cast<char*>(first.iov_base),
                                  std::min(most, first.iov_len));
      first = {taken.data() + taken.size(), first.iov_len - taken.size()};
      if (first.iov_len == 0) pieces = pieces.subspan(1);
      return taken;
    };
    std::array<char, tls_record_bytes> gathered;
    std::span<char> plain = take(tls_record_bytes);
    if (plain.size() < tls_record_bytes && !pieces.empty()) {
      char* end = std::ranges::copy(plain, gathered.begin()).out;
      while (end != gathered.end() && !pieces.empty()) {
        end = std::ranges::copy(take(gathered.end() - end), end).out;
      }
      plain = {gathered.begin(), end};
    }
    ERR_clear_error();
    if (++records_ % records_per_key_ == 0) {
      succeeded(SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED));
    }
    size_t count = 0;
    if (!succeeded(SSL_write_ex(ssl_, plain.data(), plain.size(), &count)) && !failure_) {
      failure_ = {ENOTCONN, "TLS: the peer left a message unfinished"};
    }
    return count;
  }

  void flush(bool more) {
    if (unsent_.empty() || failure_) return;
    iovec rest{unsent_.data() + sent_bytes_, unsent_.size() - sent_bytes_};
    const Result<size_t> count = tcp_->send({&rest, 1}, more);
    if (!count) failure_ = count.error();
    sent_bytes_ += count.value_or(0);
    if (sent_bytes_ == unsent_.size()) {
      sent_bytes_ = 0;
      unsent_.clear();
      std::string emptied = std::exchange(unsent_, {});
      if (emptied.capacity() > spare_ciphertext.capacity()) spare_ciphertext.swap(emptied);
    } else if (!std::exchange(awaits_room_, true)) {
      tcp_->when_writable([weak = weak_from_this(), this] {
        if (weak.expired()) return;
        awaits_room_ = false;
        flush(false);
      });
    }
  }

  EventLoop& loop_;
  const std::unique_ptr<TcpLink> tcp_;
  const std::string secret_;
  const uint64_t records_per_key_;
  SSL* ssl_ = nullptr;
  std::optional<Error> failure_;

  bool is_socket_drained_ = false;
  // OpenSSL reads ahead, and the socket says nothing of what it holds.
  bool may_hold_input_ = true;

  std::string unsent_;
  size_t sent_bytes_ = 0;  // Of that.
  bool awaits_room_ = false;
  uint64_t records_ = 0;
};

TlsLink::TlsLink(EventLoop& loop, std::unique_ptr<TcpLink> tcp, TlsSide side, std::string secret,
                 uint64_t records_per_key)
    : session_(std::make_shared<Session>(loop, std::move(tcp), side, std::move(secret),
                                         records_per_key)) {}

TlsLink::~TlsLink() = default;

void TlsLink::shake_hands(Callback<> done) { session_->shake_hands(std::move(done)); }

Result<size_t> TlsLink::receive(std::span<iovec> into) { return session_->receive(into); }

Result<size_t> TlsLink::send(std::span<iovec> pieces, bool more) {
  return session_->send(pieces, more);
}

void TlsLink::when_readable(Task task) { session_->when_readable(std::move(task)); }
void TlsLink::when_writable(Task task) { session_->tcp().when_writable(std::move(task)); }
bool TlsLink::has_peer_left() const { return session_->tcp().has_peer_left(); }

}  // namespace spate::io
