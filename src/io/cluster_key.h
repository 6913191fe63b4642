// The secret that every member and client of a cluster proves it holds.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace spate::io {

class ClusterKey {
 public:
  // The key is the file's text without surrounding white space: 16 to 4096 bytes.
  static Result<ClusterKey> load(const std::string& path);
  // Like load(), but first writes a random key, readable by its owner alone, if there is no file.
  static Result<ClusterKey> load_or_create(const std::string& path);

  explicit ClusterKey(std::string secret) : secret_(std::move(secret)) {}

  // HMAC-SHA256.
  std::string sign(std::string_view message) const;
  // Compares in constant time.
  bool verify(std::string_view message, std::string_view mac) const;

 private:
  std::string secret_;
};

}  // namespace spate::io
