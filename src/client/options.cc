#include "client/options.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "io/address.h"

namespace spate::client {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Result<CacheOptions> CacheOptions::resolve() const {
  CacheOptions resolved = *this;
  if (folder.empty()) resolved.folder = environment("SPATE_CACHE_DIR");
  if (group.empty()) resolved.group = environment("SPATE_CACHE_GROUP");
  if (const std::string size = environment("SPATE_CACHE_SIZE"); size_bytes == 0 && !size.empty()) {
    const Result<uint64_t> parsed = parse_size(size);
    if (!parsed) return fail_about("SPATE_CACHE_SIZE", parsed.error());
    resolved.size_bytes = std::max<uint64_t>(*parsed, 1);
  }
  if (resolved.folder.empty()) {
    if (resolved.group.empty() && resolved.size_bytes == 0) return resolved;
    return fail(EINVAL, "a cache needs a folder: give --cache-dir, or set SPATE_CACHE_DIR");
  }
  std::error_code error;
  resolved.folder = std::filesystem::absolute(resolved.folder, error);
  if (error) return fail_system(error.value(), "the cache's folder");
  if (resolved.size_bytes != 0 && resolved.size_bytes < min_size_bytes)
    return fail(EINVAL, "a cache needs {} or more", format_size(min_size_bytes));
  return resolved;
}

// One thread moves a few GB/s, and the application wants most of the cores.
unsigned io_thread_count(const Options& options) {
  if (options.io_threads != 0) return options.io_threads;
  return std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
}

Result<io::ClusterKey> load_key(const Options& options) {
  return SPATE_TRY(io::ClusterKey::load(options.key_file)).with_tls(options.transport.requires_tls);
}

Result<std::string> default_data_folder() {
  if (const std::string data = environment("XDG_DATA_HOME"); data.starts_with('/')) {
    return data + "/spate";
  }
  const std::string home = environment("HOME");
  if (home.empty()) return fail(ENOENT, "there is no default data folder, since HOME is not set");
  return home + "/.local/share/spate";
}

std::string address_file(const std::string& data_folder) { return data_folder + "/address"; }
std::string key_file(const std::string& data_folder) { return data_folder + "/key"; }

Result<Options> find_cluster(const std::string& cluster, const std::string& key_file,
                             const io::TransportWords& transport) {
  std::string addresses = cluster.empty() ? environment("SPATE_CLUSTER") : cluster;
  Options options{.key_file = key_file.empty() ? environment("SPATE_KEY_FILE") : key_file};
  options.transport = SPATE_TRY(transport.resolve());
  const Result<std::string> folder = default_data_folder();
  const auto is_local = [&](auto file_of) {
    return folder && access(file_of(*folder).c_str(), F_OK) == 0;
  };

  if (addresses.empty()) {
    if (!is_local(address_file)) {
      return fail(ENOENT,
                  "no cluster is named: pass --cluster HOST:PORT, set SPATE_CLUSTER, or start a "
                  "local one with `spate up`");
    }
    addresses = SPATE_TRY(read_small_file(address_file(*folder), 64 * kib));
  }
  options.meta_addresses = SPATE_TRY(io::parse_address_list(addresses));
  if (options.key_file.empty()) {
    if (!is_local(client::key_file)) {
      return fail(ENOKEY,
                  "no cluster key or token is named: pass --key-file FILE or set SPATE_KEY_FILE");
    }
    options.key_file = client::key_file(*folder);
  }
  return options;
}

}  // namespace spate::client
