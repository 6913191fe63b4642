#include "kvcache/keys.h"

#include <openssl/evp.h>

#include <array>
#include <cerrno>
#include <memory>

#include "base/check.h"
#include "base/checksum.h"
#include "base/fork.h"

namespace spate::kvcache {
namespace {

// Hashes one message after another.
class Sha256 {
 public:
  using Digest = std::array<uint64_t, 4>;

  Sha256() { SPATE_CHECK(context_ && EVP_DigestInit_ex2(context_.get(), EVP_sha256(), nullptr)); }

  void add(std::span<const std::byte> bytes) {
    SPATE_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  }
  void add_number(uint64_t number) { add(std::as_bytes(std::span(&number, 1))); }
  void add_text(std::string_view text) {
    add_number(text.size());
    add(std::as_bytes(std::span(text)));
  }

  Digest finish() {
    Digest digest{};
    auto* bytes = reinterpret_cast<unsigned char*>(digest.data());
    SPATE_CHECK(EVP_DigestFinal_ex(context_.get(), bytes, nullptr) &&
                EVP_DigestInit_ex2(context_.get(), nullptr, nullptr));
    return digest;
  }

 private:
  const ForkGuard guard_;  // OpenSSL has process-wide locks.
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

static_assert(sizeof(Sha256::Digest) == page_key_bytes);

}  // namespace

Result<std::vector<wire::KeyDigest>> digest_keys(std::span<const std::string_view> keys) {
  std::vector<wire::KeyDigest> digests;
  digests.reserve(keys.size());
  Sha256 hash;
  for (const std::string_view key : keys) {
    if (key.empty() || key.size() > max_key_bytes) {
      return fail(EINVAL, "key {} has {} bytes; a key has 1 to {}", digests.size(), key.size(),
                  max_key_bytes);
    }
    hash.add(std::as_bytes(std::span(key)));
    const Sha256::Digest digest = hash.finish();
    digests.emplace_back(digest[0], digest[1]);
  }
  return digests;
}

uint32_t value_checksum(CacheId cache, const wire::KeyDigest& key,
                        std::span<const std::byte> bytes) {
  const std::array<uint64_t, 3> identity{raw(cache), key.high(), key.low()};
  return crc32c(bytes, crc32c(std::as_bytes(std::span(identity))));
}

Result<std::string> page_keys(const PageScope& scope, std::span<const int64_t> tokens) {
  if (scope.model.empty() || scope.dtype.empty()) {
    return fail(EINVAL, "page keys need the names of a model and a dtype");
  }
  if (scope.page_tokens == 0) return fail(EINVAL, "a page has at least one token");
  if (scope.rank >= scope.world_size) {
    return fail(EINVAL, "there is no rank {} in a world of {}", scope.rank, scope.world_size);
  }
  Sha256 hash;
  hash.add_text("spate page keys 1");
  for (const std::string* text : {&scope.model, &scope.dtype, &scope.salt}) hash.add_text(*text);
  for (const uint32_t number : {scope.page_tokens, scope.rank, scope.world_size}) {
    hash.add_number(number);
  }
  Sha256::Digest key = hash.finish();

  std::string keys;
  for (; tokens.size() >= scope.page_tokens; tokens = tokens.subspan(scope.page_tokens)) {
    hash.add(std::as_bytes(std::span(key)));
    hash.add(std::as_bytes(tokens.first(scope.page_tokens)));
    key = hash.finish();
    keys.append(reinterpret_cast<const char*>(key.data()), page_key_bytes);
  }
  return keys;
}

}  // namespace spate::kvcache
