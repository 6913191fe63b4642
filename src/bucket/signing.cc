#include "bucket/signing.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <cerrno>
#include <map>

namespace spate::bucket {
namespace {

using Digest = std::array<unsigned char, EVP_MAX_MD_SIZE>;

std::string text_of(const Digest& digest, unsigned size) {
  return {digest.begin(), digest.begin() + size};
}

std::string digest_of(const EVP_MD* kind, std::string_view bytes) {
  Digest digest{};
  unsigned size = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &size, kind, nullptr);
  return text_of(digest, size);
}

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
  Digest digest{};
  unsigned size = 0;
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data(), &size);
  return text_of(digest, size);
}

std::string in_hex(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain = (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') ||
                          (c >= '0' && c <= '9') || std::string_view("-._~").contains(c) ||
                          kept.contains(c);
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

// In the order that both the URL and the signature use.
std::string query_of(const wire::SignRequestT& request, const wire::BucketT& bucket) {
  std::map<std::string, std::string> parameters;
  for (const auto& field : request.query) {
    parameters[percent_encoded(field->name, "")] = percent_encoded(field->value, "");
  }
  if (request.lists) {
    parameters["list-type"] = "2";
    parameters["prefix"] = percent_encoded(bucket.prefix, "");
  }
  std::string query;
  for (const auto& [name, value] : parameters) {
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", name, value);
  }
  return query;
}

std::string authorization(const wire::CredentialsT& credentials, const std::string& region,
                          const std::string& time, const std::string& request_line,
                          const std::map<std::string, std::string>& headers) {
  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}", request_line, lines, names, headers.at("x-amz-content-sha256"));
  const std::array<std::string, 4> steps{time.substr(0, 8), region, "s3", "aws4_request"};
  std::string key = "AWS4" + credentials.secret_key;
  for (const std::string& step : steps) key = hmac_sha256(key, step);
  const std::string scope = fmt::to_string(fmt::join(steps, "/"));
  const std::string signature = hmac_sha256(
      key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256_hex(canonical)));
  return fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                     credentials.access_key, scope, names, in_hex(signature));
}

}  // namespace

void add_field(Fields& fields, std::string name, std::string value) {
  fields.push_back(std::make_unique<wire::HttpFieldT>(
      wire::HttpFieldT{.name = std::move(name), .value = std::move(value)}));
}

std::string sha256_hex(std::string_view bytes) { return in_hex(digest_of(EVP_sha256(), bytes)); }

std::string md5_base64(std::string_view bytes) {
  const std::string digest = digest_of(EVP_md5(), bytes);
  Digest text{};
  const int size =
      EVP_EncodeBlock(text.data(), reinterpret_cast<const unsigned char*>(digest.data()),
                      static_cast<int>(digest.size()));
  return text_of(text, size);
}

Result<wire::SignReplyT> sign(const wire::SignRequestT& request, const wire::BucketT& bucket,
                              const wire::CredentialsT& credentials, WallTime now) {
  const size_t host_start = bucket.endpoint.find("://") + 3;
  const std::string host =
      (bucket.virtual_host ? bucket.name + '.' : "") + bucket.endpoint.substr(host_start);
  std::string path = bucket.virtual_host ? "/" : '/' + bucket.name + '/';
  if (!request.lists) path += bucket.prefix + request.key;
  path = percent_encoded(path, "/");
  const std::string query = query_of(request, bucket);
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(unix_seconds(now)));

  std::map<std::string, std::string> headers{{"x-amz-content-sha256", "UNSIGNED-PAYLOAD"}};
  for (const auto& field : request.headers) headers[field->name] = field->value;
  headers["host"] = host;
  headers["x-amz-date"] = time;
  if (!credentials.session_token.empty())
    headers["x-amz-security-token"] = credentials.session_token;
  if (!credentials.access_key.empty()) {
    headers["authorization"] =
        authorization(credentials, bucket.region, time,
                      fmt::format("{}\n{}\n{}", request.method, path, query), headers);
  }

  wire::SignReplyT reply;
  reply.url =
      bucket.endpoint.substr(0, host_start) + host + path + (query.empty() ? "" : '?' + query);
  reply.bucket = std::make_unique<wire::BucketT>(bucket);
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  for (const auto& [name, value] : headers) {
    if (std::ranges::any_of(name + value, is_control)) {
      return fail(EINVAL, "a header of a request to a bucket has a control character");
    }
    add_field(reply.headers, name, value);
  }
  return reply;
}

}  // namespace spate::bucket
