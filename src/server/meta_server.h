// A meta server: the store, the manager and the file system's service, behind one listener.
#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "base/units.h"
#include "cluster/membership.h"
#include "io/address.h"
#include "io/cluster_key.h"
#include "wire/meters.h"

namespace spate::server {

struct MetaOptions {
  // As kv::StoreUrl takes it.
  std::string store_url;
  // Made along with a new store, if it is missing.
  std::string key_file;
  // Port 0 picks a free one.
  io::Address listen;
  // The host that others reach it by. Empty means that of `listen`, or for a wildcard the host's
  // name.
  std::string advertise_host;
  // Zero means the count in the store, or the default in a new one.
  uint32_t replicas = 0;
  // The replicas in sync that a write needs. Zero means the same.
  uint32_t min_replicas = 0;
  // How long a failed disk is waited for before its chains are copied elsewhere.
  Duration replace_after = cluster::default_replace_after;
  // The first chains wait for this many storage nodes. Zero means no expectation.
  uint32_t expected_nodes = 0;
  bool requires_tls = false;
  // For status to tell.
  std::string dashboard_url;
};

class MetaServer {
 public:
  // Returns once it is serving.
  static Result<std::unique_ptr<MetaServer>> start(const MetaOptions& options);

  struct Parts;
  explicit MetaServer(std::unique_ptr<Parts> parts);
  ~MetaServer();

  // As advertised, with its real port.
  const io::Address& address() const;
  // How this host reaches it.
  io::Address own_address() const;
  const io::ClusterKey& key() const;
  // These two are thread-safe.
  wire::MetersReplyT meters() const;
  std::vector<wire::CounterT> counters() const;

 private:
  std::unique_ptr<Parts> parts_;
};

}  // namespace spate::server
