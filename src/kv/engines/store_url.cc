#include "kv/engines/store_url.h"

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "kv/fdb/fdb_store.h"
#include "kv/postgres/postgres_store.h"
#include "kv/rocksdb/embedded_store.h"

namespace spate::kv {
namespace {

constexpr std::string_view url_forms =
    "rocksdb:DIR, postgresql://HOST/DATABASE or fdb:CLUSTER_FILE";

}  // namespace

Result<StoreUrl> StoreUrl::parse(std::string_view text) {
  const auto in_scheme = [](unsigned char c) { return std::isalnum(c) != 0 || c == '+'; };
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, in_scheme));
  StoreUrl url{.scheme = Scheme::rocksdb, .location = std::string(text)};
  if (std::string_view rest = text.substr(name.size()); rest.starts_with(':')) {
    const bool has_slashes = rest.starts_with("://");
    rest.remove_prefix(has_slashes ? 3 : 1);
    if ((name == "postgresql" || name == "postgres") && has_slashes) {
      url.scheme = Scheme::postgresql;
    } else if (name == "rocksdb" || name == "fdb") {
      url = {name == "fdb" ? Scheme::fdb : Scheme::rocksdb, std::string(rest)};
    } else {
      return fail(EPROTONOSUPPORT, "a '{}:' store is not supported; use {}", name, url_forms);
    }
  } else if (text.find_first_of("/.") != 0 &&
             (text.contains("://") || text.contains("password="))) {
    // A URL in quotes, or libpq's other form, must not become the name of a new folder.
    return fail(EINVAL, "the store's URL is malformed; use {}", url_forms);
  }
  if (url.location.empty()) return fail(EINVAL, "the store's URL names nothing; use {}", url_forms);
  return url;
}

std::string StoreUrl::text() const {
  if (scheme == Scheme::postgresql) return location;
  return (is_embedded() ? "rocksdb:" : "fdb:") + location;
}

Result<std::unique_ptr<Engine>> StoreUrl::open() const {
  if (scheme == Scheme::postgresql) return open_postgres_store(location);
  return is_embedded() ? open_embedded_store(location) : open_fdb_store(location);
}

}  // namespace spate::kv
