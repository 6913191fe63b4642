#include "io/cluster_key.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/check.h"
#include "base/files.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/text.h"
#include "wire/codec.h"

namespace spate::io {
namespace {

constexpr std::string_view token_prefix = "spate-token-";
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
constexpr size_t token_secret_bytes = 32;

unsigned char* octets(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

Result<ClusterKey> ClusterKey::load(const std::string& path) {
  constexpr size_t min_bytes = 16;
  constexpr size_t max_bytes = 4096;
  const Result<std::string> text = read_small_file(path, max_bytes);
  if (!text) return fail_about("cannot read the cluster key", text.error());
  const std::string_view secret = trim(*text);
  const std::string_view unmarked =
      trim(secret.substr(secret.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
  if (unmarked.starts_with(token_prefix)) {
    Result<ClusterKey> token = parse_token(std::string(unmarked.substr(token_prefix.size())));
    if (!token) return fail(EINVAL, "the token in {} is damaged or cut short", path);
    return token;
  }
  if (secret.size() < min_bytes) {
    return fail(EINVAL, "the cluster key in {} is shorter than {} bytes", path, min_bytes);
  }
  return ClusterKey(std::string(secret));
}

Result<ClusterKey> ClusterKey::load_or_create(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) {
    std::array<std::byte, 32> bytes{};
    fill_unpredictable(bytes);
    std::string text;
    for (const std::byte byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned>(byte));
    SPATE_TRY(replace_file(path, text + "\n"));
  }
  return load(path);
}

std::string ClusterKey::sign(std::string_view message) const {
  const ForkGuard guard;  // OpenSSL has process-wide locks.
  // A program may exit while a client's threads are inside OpenSSL.
  [[maybe_unused]] static const int started = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::array<unsigned char, EVP_MAX_MD_SIZE> mac{};
  unsigned length = 0;
  SPATE_CHECK(HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
                   reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                   mac.data(), &length) != nullptr);
  return {mac.begin(), mac.begin() + length};
}

bool ClusterKey::verify(std::string_view message, std::string_view mac) const {
  return is_same_secret(sign(message), mac);
}

Result<wire::TokenT> ClusterKey::token() const {
  return wire::decode<wire::TokenT>(Buffer::copy_of(encoded_token_).span());
}

Result<> ClusterKey::check_is_own(std::string_view purpose) const {
  if (is_token()) return fail(EPERM, "{} needs the cluster's key, not a token", purpose);
  return {};
}

ClusterKey ClusterKey::derive(std::string encoded_token) const {
  ClusterKey derived(sign("spate token " + encoded_token));
  derived.encoded_token_ = std::move(encoded_token);
  return derived;
}

std::string ClusterKey::issue(const wire::TokenT& token) const {
  const ClusterKey derived = derive(std::string(wire::encode(token).view()));
  std::string bytes = derived.secret_ + derived.encoded_token_;
  std::string text(2 * bytes.size(), '\0');
  text.resize(EVP_EncodeBlock(octets(text), octets(bytes), static_cast<int>(bytes.size())));
  return std::string(token_prefix) + text;
}

Result<ClusterKey> ClusterKey::parse_token(std::string text) {
  // Mail and editors break long lines.
  std::erase_if(text, [](char c) { return std::string_view(" \t\r\n").contains(c); });
  std::string bytes(text.size(), '\0');
  const auto padding = static_cast<int>(text.size() - (text.find_last_not_of('=') + 1));
  const int size =
      EVP_DecodeBlock(octets(bytes), octets(text), static_cast<int>(text.size())) - padding;
  if (size <= static_cast<int>(token_secret_bytes)) return fail(EINVAL, "it is not Base64");
  bytes.resize(size);
  ClusterKey key(bytes.substr(0, token_secret_bytes));
  key.encoded_token_ = bytes.substr(token_secret_bytes);
  SPATE_TRY(key.token());
  return key;
}

ClusterKey ClusterKey::with_tls(bool is_required) const {
  ClusterKey key = *this;
  key.requires_tls_ = is_required;
  return key;
}

bool is_same_secret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace spate::io
