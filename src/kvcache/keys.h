// Keys: their digests, and the chained keys of a prompt's pages. Both are part of the stored
// format.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "wire/kvcache.h"

namespace spate::kvcache {

inline constexpr size_t max_key_bytes = 4096;
inline constexpr size_t page_key_bytes = 32;

// Fails if a key is empty or too long.
Result<std::vector<wire::KeyDigest>> digest_keys(std::span<const std::string_view> keys);

// It is bound to the cache and the key, so the right bytes of another value fail it too.
uint32_t value_checksum(CacheId cache, const wire::KeyDigest& key,
                        std::span<const std::byte> bytes);

// All that a page's bytes depend on, besides the tokens up to its end.
struct PageScope {
  std::string model;
  std::string dtype;
  uint32_t page_tokens = 0;
  uint32_t rank = 0;
  uint32_t world_size = 1;
  std::string salt;
};

// The key of each full page, end to end.
Result<std::string> page_keys(const PageScope& scope, std::span<const int64_t> tokens);

}  // namespace spate::kvcache
