// The secret that both ends of a connection prove they hold: the cluster's own, or that of a token,
// which only the token's holder and those with the cluster's own can know.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "wire/token.h"

namespace spate::io {

class ClusterKey {
 public:
  // The file has a token; or a key, which is its text without surrounding white space: 16 to 4096
  // bytes.
  static Result<ClusterKey> load(const std::string& path);
  // Like load(), but first writes a random key, readable by its owner alone, if there is no file.
  static Result<ClusterKey> load_or_create(const std::string& path);

  explicit ClusterKey(std::string secret) : secret_(std::move(secret)) {}

  // HMAC-SHA256.
  std::string sign(std::string_view message) const;
  // Compares in constant time.
  bool verify(std::string_view message, std::string_view mac) const;

  // Empty for the cluster's own.
  const std::string& encoded_token() const { return encoded_token_; }
  bool is_token() const { return !encoded_token_.empty(); }
  // What a token says. That is only to be believed of a peer that has proved its secret.
  Result<wire::TokenT> token() const;
  // EPERM for a token. `purpose` begins the message, as in "sealing".
  Result<> check_is_own(std::string_view purpose) const;

  // The key of a token, from the cluster's own.
  ClusterKey derive(std::string encoded_token) const;
  // What load() reads as that token.
  std::string issue(const wire::TokenT& token) const;

  // Whether connections that are made or accepted with it must be encrypted.
  bool requires_tls() const { return requires_tls_; }
  ClusterKey with_tls(bool is_required) const;

 private:
  static Result<ClusterKey> parse_token(std::string text);

  std::string secret_;
  std::string encoded_token_;
  bool requires_tls_ = false;
};

// Takes as long wherever they differ.
bool is_same_secret(std::string_view a, std::string_view b);

}  // namespace spate::io
