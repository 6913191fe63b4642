// One blocking HTTP request, by libcurl. Each thread keeps its connections.
#pragma once

#include <atomic>
#include <map>
#include <span>
#include <string>

#include "bucket/signing.h"

namespace spate::bucket {

struct HttpRequest {
  std::string method;
  const wire::SignReplyT& address;
  std::string_view body;
  // If not empty, takes the body of a success, which must not be longer.
  std::span<std::byte> into;
  bool may_use_proxy = true;
  Duration patience = 15s;  // For a connection, and for each next bytes.
  const std::atomic<bool>* stop = nullptr;
};

struct HttpResponse {
  // Empty if it is absent. `name` is in lower case.
  std::string header(const std::string& name) const;

  long status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
  size_t placed_bytes = 0;  // In `into`.
};

// Fails only if no whole response came: with EAGAIN if another try may bring one. It follows no
// redirect.
Result<HttpResponse> perform(const HttpRequest& request);

}  // namespace spate::bucket
