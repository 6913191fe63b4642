#include "bucket/s3.h"

#include <pugixml.hpp>

#include <cerrno>
#include <charconv>
#include <ctime>
#include <sstream>
#include <thread>

#include "base/random.h"
#include "base/text.h"

namespace spate::bucket {
namespace {

constexpr Duration first_backoff = 50ms;
constexpr Duration longest_backoff = 5s;
// The server may take this long to join the parts of an upload.
constexpr Duration completion_patience = 15min;
constexpr size_t max_quoted_bytes = 300;
constexpr const char* mark_header = "x-amz-meta-spate";

// Keys may consist of spaces alone, or hold line ends.
class Xml {
 public:
  explicit Xml(std::string_view text) {
    document_.load_buffer(text.data(), text.size(),
                          (pugi::parse_default | pugi::parse_ws_pcdata_single) & ~pugi::parse_eol);
  }

  pugi::xml_node top(const char* name) const { return document_.child(name); }

 private:
  pugi::xml_document document_;
};

std::string unquoted(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.starts_with('"') && etag.ends_with('"'))
    etag = etag.substr(1, etag.size() - 2);
  return std::string(etag);
}

std::string quoted_etag(const std::string& etag) { return '"' + etag + '"'; }

std::optional<uint64_t> number_in(std::string_view text, int base = 10) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

std::string url_decoded(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = text[at] == '%' && at + 2 < text.size()
                          ? number_in(text.substr(at + 1, 2), 16)
                          : std::nullopt;
    if (byte) {
      plain += static_cast<char>(*byte);
      at += 2;
    } else {
      plain += text[at] == '+' ? ' ' : text[at];
    }
  }
  return plain;
}

// To the second. Zero if it is no time.
int64_t nanoseconds_of(const char* iso_time) {
  std::tm parts{};
  if (strptime(iso_time, "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return 0;
  return std::clamp<int64_t>(timegm(&parts), 0, INT64_MAX / std::nano::den) * std::nano::den;
}

// A request to finish an upload can fail after its status has gone out.
bool is_success(const HttpResponse& response) {
  return response.status / 100 == 2 &&
         !(response.body.contains("<Error>") && Xml(response.body).top("Error"));
}

// Only the code and the message are quoted: the rest may echo credentials.
Error refusal_of(const HttpResponse& response) {
  const Xml xml(response.body);
  const std::string_view name = xml.top("Error").child_value("Code");
  const std::string_view text = xml.top("Error").child_value("Message");
  const long status = response.status;
  int code = EIO;
  if (status == 404 && name != "NoSuchBucket") code = ENOENT;
  if (status == 412 || status == 416 || name == "ConditionalRequestConflict") code = ESTALE;
  if (status == 401 || status == 403) code = EACCES;
  if (status == 501) code = ENOSYS;
  if (status == 200 || status == 408 || status == 429 || status == 500 ||
      (status >= 502 && status <= 504) || name == "RequestTimeout" || name == "BadDigest") {
    code = EAGAIN;
  }
  const std::string said = fmt::format("{}{}{}", name, text.empty() ? "" : ": ", text);
  return {code, std::string(trim(fmt::format("HTTP {} {}", status,
                                             printable(said.substr(0, max_quoted_bytes)))))};
}

wire::SignRequestT request_for(const char* method, std::string key) {
  wire::SignRequestT request;
  request.method = method;
  request.key = std::move(key);
  return request;
}

wire::SignRequestT request_to_list() {
  wire::SignRequestT request = request_for("GET", "");
  request.lists = true;
  return request;
}

}  // namespace

Result<HttpResponse> S3::exchange(Call& call) const {
  TimePoint deadline = TimePoint::max();
  Random random(unique_id());
  for (Duration backoff = first_backoff;; backoff = std::min(2 * backoff, longest_backoff)) {
    const wire::SignReplyT address = SPATE_TRY(signer_(call.request));
    call.prefix = address.bucket->prefix;
    call.region = address.bucket->region;
    call.shown =
        printable(fmt::format("s3://{}/{}{}", address.bucket->name, call.prefix, call.request.key));
    HttpRequest request{call.request.method, address, call.body, call.into};
    request.stop = stop_;
    if (call.request.method == "POST" && !call.body.empty()) request.patience = completion_patience;
    Result<HttpResponse> response = perform(request);
    if (response && (is_success(*response) || refusal_of(*response).code != EAGAIN))
      return response;

    const Error error = response ? refusal_of(*response) : response.error();
    deadline = std::min(deadline, std::chrono::steady_clock::now() + patience_);
    const Duration pause = backoff / 2 + Duration(random.below(backoff.count() / 2));
    if (error.code != EAGAIN || (stop_ != nullptr && *stop_) ||
        std::chrono::steady_clock::now() + pause > deadline) {
      return fail_about(call.shown, error);
    }
    std::this_thread::sleep_for(pause);
  }
}

Result<HttpResponse> S3::send(Call& call) const {
  HttpResponse response = SPATE_TRY(exchange(call));
  if (is_success(response)) return response;
  return fail_about(call.shown, refusal_of(response));
}

Result<HttpResponse> S3::send_conditionally(Call& call, const std::string& replaces) const {
  add_field(call.request.headers, replaces.empty() ? "if-none-match" : "if-match",
            replaces.empty() ? "*" : quoted_etag(replaces));
  Result<HttpResponse> response = send(call);
  if (response || response.error().code != ENOSYS) return response;
  call.request.headers.pop_back();
  return send(call);
}

Result<std::string> S3::probe() const {
  Call call{request_to_list()};
  add_field(call.request.query, "max-keys", "1");
  const HttpResponse response = SPATE_TRY(exchange(call));
  if (is_success(response) && Xml(response.body).top("ListBucketResult")) return "";
  if (is_success(response))
    return fail(EIO, "{}: the endpoint does not answer as S3 does", call.shown);
  std::string region = response.header("x-amz-bucket-region");
  if (region.empty()) region = Xml(response.body).top("Error").child_value("Region");
  if (!region.empty() && region != call.region) return region;
  return fail_about(call.shown, refusal_of(response));
}

Result<Listing> S3::list(const std::string& next) const {
  Call call{request_to_list()};
  add_field(call.request.query, "encoding-type", "url");
  if (!next.empty()) add_field(call.request.query, "continuation-token", next);
  const Xml xml(SPATE_TRY(send(call)).body);
  const pugi::xml_node page = xml.top("ListBucketResult");
  const std::string_view truncated = page.child_value("IsTruncated");
  const auto malformed = [&] { return fail(EIO, "{}: the listing is malformed", call.shown); };

  Listing listing{.next = truncated == "true" ? page.child_value("NextContinuationToken") : ""};
  if (truncated != "false" && (listing.next.empty() || listing.next == next)) return malformed();
  const bool is_encoded = std::string_view(page.child_value("EncodingType")) == "url";
  for (const pugi::xml_node entry : page.children("Contents")) {
    const std::string key =
        is_encoded ? url_decoded(entry.child_value("Key")) : entry.child_value("Key");
    const std::optional<uint64_t> length = number_in(entry.child_value("Size"));
    if (!key.starts_with(call.prefix) || !length) return malformed();
    if (key == call.prefix) continue;
    listing.objects.push_back({.key = key.substr(call.prefix.size()),
                               .etag = unquoted(entry.child_value("ETag")),
                               .length = *length,
                               .mtime_ns = nanoseconds_of(entry.child_value("LastModified"))});
  }
  return listing;
}

Result<std::optional<ObjectInfo>> S3::head(const std::string& key) const {
  Call call{request_for("HEAD", key)};
  const Result<HttpResponse> response = send(call);
  if (!response && response.error().code == ENOENT) return std::nullopt;
  if (!response) return fail(response.error());
  return ObjectInfo{unquoted(response->header("etag")),
                    number_in(response->header("content-length")).value_or(0),
                    response->header(mark_header)};
}

Result<> S3::get(const std::string& key, const std::string& etag, uint64_t offset,
                 std::span<std::byte> into) const {
  Call call{.request = request_for("GET", key), .into = into};
  const std::string range = fmt::format("{}-{}", offset, offset + into.size() - 1);
  add_field(call.request.headers, "range", "bytes=" + range);
  add_field(call.request.headers, "if-match", quoted_etag(etag));
  const HttpResponse response = SPATE_TRY(send(call));
  // Not every server heeds the condition, or the range.
  if (unquoted(response.header("etag")) != etag)
    return fail(ESTALE, "{}: it has another ETag", call.shown);
  const bool is_the_range =
      response.status == 206 ? response.header("content-range").starts_with("bytes " + range + '/')
                             : offset == 0;
  if (is_the_range && response.placed_bytes == into.size()) return {};
  return fail(EAGAIN, "{}: the reply does not hold the bytes {}", call.shown, range);
}

Result<std::string> S3::put(const Target& target, std::string_view bytes) const {
  Call call{request_for("PUT", target.key), bytes};
  add_field(call.request.headers, "content-md5", md5_base64(bytes));
  add_field(call.request.headers, mark_header, target.mark);
  return unquoted(SPATE_TRY(send_conditionally(call, target.replaces)).header("etag"));
}

Result<std::string> S3::begin_upload(const Target& target) const {
  Call call{request_for("POST", target.key)};
  add_field(call.request.query, "uploads", "");
  add_field(call.request.headers, mark_header, target.mark);
  std::string upload =
      Xml(SPATE_TRY(send(call)).body).top("InitiateMultipartUploadResult").child_value("UploadId");
  if (upload.empty()) return fail(EIO, "{}: the server gave its upload no id", call.shown);
  return upload;
}

Result<std::string> S3::put_part(const std::string& key, const std::string& upload, size_t number,
                                 std::string_view bytes) const {
  Call call{request_for("PUT", key), bytes};
  add_field(call.request.query, "uploadId", upload);
  add_field(call.request.query, "partNumber", std::to_string(number));
  add_field(call.request.headers, "content-md5", md5_base64(bytes));
  return unquoted(SPATE_TRY(send(call)).header("etag"));
}

Result<std::string> S3::end_upload(const Target& target, const std::string& upload,
                                   const std::vector<std::string>& etags) const {
  pugi::xml_document document;
  pugi::xml_node parts = document.append_child("CompleteMultipartUpload");
  for (size_t i = 0; i < etags.size(); ++i) {
    pugi::xml_node part = parts.append_child("Part");
    part.append_child("PartNumber").text() = i + 1;
    part.append_child("ETag").text() = quoted_etag(etags[i]).c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  Call call{request_for("POST", target.key), text.view()};
  add_field(call.request.query, "uploadId", upload);
  const Xml xml(SPATE_TRY(send_conditionally(call, target.replaces)).body);
  return unquoted(xml.top("CompleteMultipartUploadResult").child_value("ETag"));
}

Result<> S3::abort_upload(const std::string& key, const std::string& upload) const {
  Call call{request_for("DELETE", key)};
  add_field(call.request.query, "uploadId", upload);
  const Result<HttpResponse> response = send(call);
  return response || response.error().code == ENOENT ? Result<>() : fail(response.error());
}

}  // namespace spate::bucket
