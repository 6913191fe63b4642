#include "io/cluster_key.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/check.h"
#include "base/files.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/text.h"

namespace spate::io {

Result<ClusterKey> ClusterKey::load(const std::string& path) {
  constexpr size_t min_bytes = 16;
  constexpr size_t max_bytes = 4096;
  const Result<std::string> text = read_small_file(path, max_bytes);
  if (!text) return fail_about("cannot read the cluster key", text.error());
  const std::string_view secret = trim(*text);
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
  std::array<unsigned char, EVP_MAX_MD_SIZE> mac{};
  unsigned length = 0;
  SPATE_CHECK(HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
                   reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                   mac.data(), &length) != nullptr);
  return {mac.begin(), mac.begin() + length};
}

bool ClusterKey::verify(std::string_view message, std::string_view mac) const {
  const std::string expected = sign(message);
  return mac.size() == expected.size() &&
         CRYPTO_memcmp(mac.data(), expected.data(), mac.size()) == 0;
}

}  // namespace spate::io
