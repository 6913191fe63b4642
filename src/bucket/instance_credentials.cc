#include "bucket/instance_credentials.h"

#include <nlohmann/json.hpp>

#include <cerrno>

#include "base/text.h"
#include "bucket/http.h"

namespace spate::bucket {
namespace {

// The service has new ones at least five minutes before the old expire.
constexpr Duration credentials_lifetime = 5min;
constexpr Duration renewal_interval = 1min;
constexpr Duration failure_lifetime = 10s;
constexpr Duration service_patience = 1s;

Result<std::string> ask_service(const char* method, const std::string& url,
                                const std::string& header, const std::string& value) {
  wire::SignReplyT address;
  address.url = url;
  add_field(address.headers, header, value);
  const HttpResponse response = SPATE_TRY(perform({.method = method,
                                                   .address = address,
                                                   .may_use_proxy = false,
                                                   .patience = service_patience}));
  if (response.status != 200)
    return fail(response.status == 429 || response.status >= 500 ? EAGAIN : EIO, "HTTP {}",
                response.status);
  return std::string(trim(response.body));
}

Result<wire::CredentialsT> fetch_credentials(const std::string& service) {
  const std::string token = SPATE_TRY(ask_service("PUT", service + "/latest/api/token",
                                                  "x-aws-ec2-metadata-token-ttl-seconds", "60"));
  const auto get = [&](const std::string& role) {
    return ask_service("GET", service + "/latest/meta-data/iam/security-credentials/" + role,
                       "x-aws-ec2-metadata-token", printable(token));
  };
  const auto json = nlohmann::json::parse(SPATE_TRY(get(SPATE_TRY(get("")))), nullptr, false);
  const auto text = [&](const char* name) {
    return json.contains(name) && json[name].is_string() ? json[name].get<std::string>() : "";
  };
  wire::CredentialsT credentials{.access_key = text("AccessKeyId"),
                                 .secret_key = text("SecretAccessKey"),
                                 .session_token = text("Token")};
  if (credentials.access_key.empty()) return fail(EIO, "its answer has no credentials");
  return credentials;
}

}  // namespace

Result<wire::CredentialsT> InstanceCredentials::get(const std::string& service) {
  const std::lock_guard lock(mutex_);
  Known& known = known_[service];
  const TimePoint now = std::chrono::steady_clock::now();
  if (now < known.until) return known.credentials;
  Result<wire::CredentialsT> fetched = fetch_credentials(service);
  known.until = now + (fetched ? renewal_interval : failure_lifetime);
  if (fetched) {
    known.credentials = std::move(fetched);
    known.good_until = now + credentials_lifetime;
  } else if (known.until > known.good_until) {
    known.credentials = fail_about("the meta server's instance metadata service", fetched.error());
  }
  return known.credentials;
}

}  // namespace spate::bucket
