// A client's settings, and how one finds its cluster.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"
#include "io/cluster_key.h"
#include "io/transport.h"

namespace spate::client {

inline constexpr size_t min_memory_bytes = 16 * mib;
inline constexpr unsigned max_io_threads = 64;

// What a client keeps of sealed and backed files.
struct CacheOptions {
  static constexpr uint64_t min_size_bytes = 16 * mib;

  // Takes what is empty or zero from the environment.
  Result<CacheOptions> resolve() const;

  std::string folder;       // Empty for no cache.
  uint64_t size_bytes = 0;  // Zero for as much as the folder held last time.
  std::string group;
};

struct Options {
  std::vector<std::string> meta_addresses;
  // Of the cluster's key, or of a token.
  std::string key_file;
  // How long a call waits out an outage before it gives EIO.
  Duration deadline = 120s;
  // How long this client's locks and nameless files outlast its silence. See wire/lease.h.
  Duration lease = 60s;
  // All that read-ahead and write-behind may hold together.
  size_t memory_bytes = 256 * mib;
  // Zero picks a number from the count of cores.
  unsigned io_threads = 0;
  // Whether to share the pages of sealed trees' manifests with this user's other processes.
  bool share_manifests = true;
  io::TransportOptions transport;
  CacheOptions cache;
};

unsigned io_thread_count(const Options& options);
Result<io::ClusterKey> load_key(const Options& options);

// Where `spate up` keeps a cluster unless told otherwise: $XDG_DATA_HOME/spate, or else
// ~/.local/share/spate.
Result<std::string> default_data_folder();

// The files in a local cluster's data folder that clients need. The first holds HOST:PORT[,…].
std::string address_file(const std::string& data_folder);
std::string key_file(const std::string& data_folder);

// Options with the addresses, key file and transport filled in. Each comes from its argument; or if
// that is empty, from the environment; or else, for the first two, from the default data folder.
Result<Options> find_cluster(const std::string& cluster, const std::string& key_file,
                             const io::TransportWords& transport);

}  // namespace spate::client
