// A storage node: its disks, a thread for each, its listener and its heartbeats.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "chain/disk_status.h"
#include "io/address.h"
#include "io/transport.h"
#include "wire/meters.h"

namespace spate::server {

struct StorageOptions {
  std::vector<std::string> meta_addresses;
  std::string key_file;
  // Port 0 picks a free one.
  io::Address listen;
  // The host that others reach this node by. Empty means that of `listen`, which then cannot be a
  // wildcard.
  std::string advertise_host;
  std::vector<std::string> disks;
  // For each disk. Zero means as much as its file system has room for.
  uint64_t capacity_bytes = 0;
  // For each disk: the memory for the values of KV caches that are read often.
  uint64_t cache_memory_bytes = 256 * mib;
  bool use_io_uring = true;
  std::string rack;
  // With `rdma` the node does not start without it. It still serves by TCP whoever asks for that,
  // and replicates by TCP where it must: no preference is worth a missing copy.
  io::TransportOptions transport;
  chain::DiskOptions background;
};

class StorageServer {
 public:
  // Returns once the port is bound and the disks are open. The node then joins its cluster, however
  // long the meta server takes to appear. If it is turned away (a wrong key, a disk of another
  // cluster) or removed, `on_refused` is called once, on another thread, and the server should be
  // destroyed.
  static Result<std::unique_ptr<StorageServer>> start(StorageOptions options,
                                                      std::function<void(Error)> on_refused);
  ~StorageServer();

  // These are thread-safe.
  wire::MetersReplyT meters() const;
  // Its disks and counters, as it would tell the manager now.
  wire::HeartbeatRequestT report() const;
  // Whether any disk has a lease from the manager.
  bool is_serving() const;

 private:
  struct Parts;
  explicit StorageServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace spate::server
