#include "bucket/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/text.h"

namespace spate::bucket {
namespace {

constexpr size_t max_text_body_bytes = 16 * mib;
constexpr size_t max_response_headers = 256;

struct Exchange {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response;
};

size_t on_header_line(char* data, size_t, size_t size, Exchange* exchange) {
  const std::string_view line(data, size);
  const size_t colon = line.find(':');
  if (colon == std::string_view::npos || exchange->response.headers.size() >= max_response_headers)
    return size;
  std::string name(line.substr(0, colon));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  exchange->response.headers[name] = trim(line.substr(colon + 1));
  return size;
}

size_t on_body_bytes(char* data, size_t, size_t size, Exchange* exchange) {
  HttpResponse& response = exchange->response;
  const std::span<std::byte> into = exchange->request.into;
  curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &response.status);
  if (into.empty() || response.status / 100 != 2) {
    response.body.append(data, size);
    return response.body.size() <= max_text_body_bytes ? size : 0;
  }
  if (size > into.size() - response.placed_bytes) return 0;
  std::memcpy(into.data() + response.placed_bytes, data, size);
  response.placed_bytes += size;
  return size;
}

int on_transfer_progress(Exchange* exchange, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return exchange->request.stop != nullptr && *exchange->request.stop ? 1 : 0;
}

CURL* handle_of_this_thread() {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  thread_local const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(
      initialised == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  return handle.get();
}

void set_trust(CURL* handle, const wire::BucketT& bucket) {
  if (!bucket.certificate_file.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAINFO, bucket.certificate_file.c_str());
  } else if (!bucket.certificates.empty()) {
    curl_blob pem{const_cast<char*>(bucket.certificates.data()), bucket.certificates.size(),
                  CURL_BLOB_COPY};
    curl_easy_setopt(handle, CURLOPT_CAINFO_BLOB, &pem);
  } else {
    return;
  }
  curl_easy_setopt(handle, CURLOPT_CAPATH, nullptr);
}

bool may_pass(CURLcode code) {
  return code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE &&
         code != CURLE_URL_MALFORMAT && code != CURLE_UNSUPPORTED_PROTOCOL &&
         code != CURLE_WRITE_ERROR;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Result<HttpResponse> perform(const HttpRequest& request) {
  CURL* handle = handle_of_this_thread();
  if (handle == nullptr) return fail(EIO, "libcurl cannot start");
  Exchange exchange{handle, request};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> lines(nullptr, curl_slist_free_all);
  const auto add_line = [&](const std::string& line) {
    lines.reset(curl_slist_append(lines.release(), line.c_str()));
  };
  // These take away libcurl's own.
  for (const char* line : {"Expect:", "Accept:", "Content-Type:"}) add_line(line);
  for (const auto& field : request.address.headers) add_line(field->name + ": " + field->value);

  std::array<char, CURL_ERROR_SIZE> cause{};
  const long patience_s = std::chrono::ceil<std::chrono::seconds>(request.patience).count();
  curl_easy_setopt(handle, CURLOPT_URL, request.address.url.c_str());
  curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, lines.get());
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "spatefs");
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, long{256 * kib});
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, patience_s);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, patience_s);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, cause.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header_line);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body_bytes);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_transfer_progress);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  if (!request.may_use_proxy) curl_easy_setopt(handle, CURLOPT_PROXY, "");
  if (request.address.bucket) set_trust(handle, *request.address.bucket);
  if (request.method == "HEAD") curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
  if (request.method == "PUT" || request.method == "POST") {
    curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(request.body.size()));
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.body.empty() ? "" : &request.body.front());
  }

  const CURLcode code = curl_easy_perform(handle);
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  curl_easy_reset(handle);  // It keeps its connections.
  if (code == CURLE_OK) return std::move(exchange.response);
  if (code == CURLE_WRITE_ERROR) return fail(EIO, "the server sends more than was asked for");
  // What it says of a proxy may quote the password.
  const bool is_fit_to_show = cause[0] != '\0' && !std::string_view(cause.data()).contains('@');
  return fail(may_pass(code) ? EAGAIN : EIO, "{}",
              is_fit_to_show ? cause.data() : curl_easy_strerror(code));
}

}  // namespace spate::bucket
