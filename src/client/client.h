// The client library's front door, under the mount, the C API and the commands. Thread-safe.
// Calls without a callback block. So may those on a Location that have one, while a sealed tree's
// manifest is fetched. Neither kind may be made from a callback, which runs on one of the client's
// threads or inside its call.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/file.h"
#include "client/location.h"
#include "client/node_traffic.h"
#include "client/options.h"
#include "cluster/routing.h"
#include "wire/cluster.h"
#include "wire/meta.h"
#include "wire/peers.h"

namespace spate::client {

struct OpenOptions {
  bool read = false;
  bool write = false;
  bool create = false;
  bool exclusive = false;
  bool truncate = false;
  uint32_t mode = 0644;
  // Otherwise a backed file that is opened to write is recalled at once. BufferedFile does it at
  // the first change.
  bool recalls_lazily = false;
};

enum class Rename { replace, no_replace, exchange };

// For what is made in a directory. Zero leaves a field as it is.
struct LayoutChange {
  uint32_t chunk_bytes = 0;
  uint32_t stripe_width = 0;
  uint32_t replicas = 0;
};

struct FileRead {
  File* file = nullptr;
  uint64_t offset = 0;
  Buffer into;
  Callback<size_t> done;
};

struct Context;
class Locks;
class SealedTrees;

// This process's user and groups.
wire::CallerT this_process();

class Client {
 public:
  // Fails promptly, naming the cause, if no meta server answers or the key is wrong.
  static Result<std::unique_ptr<Client>> connect(Options options);
  // Every File must be gone first, and so every operation completed.
  ~Client();

  // If RDMA is required, fails now where the first read or write would.
  Result<> open_transport();
  // RDMA then moves data straight to and from these bytes. They must stay mapped until they are
  // unregistered, which gives EBUSY while a transfer is using them.
  Result<> register_memory(std::span<std::byte> bytes);
  Result<> unregister_memory(const void* start);

  // The inodes that these return include this client's own unflushed writes.
  Result<wire::InodeT> stat(const wire::CallerT& caller, Location location, bool follow);
  void stat(const wire::CallerT& caller, Location location, bool follow,
            Callback<wire::InodeT> done);
  // One page of a directory: the entries after the name `after`, up to `limit` if not zero. `seal`
  // is as in Location.
  Result<wire::ListReplyT> list(const wire::CallerT& caller, InodeId directory, std::string after,
                                uint32_t limit = 0, SealId seal = SealId::none);
  // `changes` gives the attributes to set, and `follow`; its other fields are filled in here.
  Result<wire::InodeT> change(const wire::CallerT& caller, Location location,
                              wire::ChangeRequestT changes);

  Result<wire::InodeT> make_directory(const wire::CallerT& caller, Location location,
                                      uint32_t mode);
  Result<wire::InodeT> make_symlink(const wire::CallerT& caller, Location location,
                                    std::string target);
  // A FIFO, a socket or a device.
  Result<wire::InodeT> make_special(const wire::CallerT& caller, Location location,
                                    wire::FileKind kind, uint32_t mode, uint64_t device);
  Result<wire::InodeT> link(const wire::CallerT& caller, Location from, Location to);
  Result<> unlink(const wire::CallerT& caller, Location location);
  Result<> remove_directory(const wire::CallerT& caller, Location location);
  // See wire::DetachRequest.
  Result<> detach(const wire::CallerT& caller, Location location);
  Result<> rename(const wire::CallerT& caller, Location from, Location to, Rename how);

  // Extended attributes. These do not follow a symlink in the last position.
  Result<std::string> get_attribute(const wire::CallerT& caller, Location location,
                                    std::string name);
  // Each name has a NUL after it.
  Result<std::string> list_attributes(const wire::CallerT& caller, Location location);
  Result<wire::InodeT> set_attribute(const wire::CallerT& caller, Location location,
                                     wire::AttributeChange change, std::string name,
                                     std::string value);

  // These follow symlinks.
  Result<wire::InodeT> set_layout(const wire::CallerT& caller, Location location,
                                  LayoutChange change);
  Result<uint32_t> replicas_of(const wire::Layout& layout);
  // `limits` gives the limits to set; its other fields are filled in here.
  Result<> set_quota(const wire::CallerT& caller, Location location, wire::SetQuotaRequestT limits);
  Result<wire::UsageReplyT> usage(const wire::CallerT& caller, Location location);

  // Follows symlinks. Everyone who has an inode open through this client shares one File, so the
  // caller must itself keep to the access that it asked for.
  Result<std::shared_ptr<File>> open(const wire::CallerT& caller, Location location,
                                     OpenOptions options);
  void open_to_read(const wire::CallerT& caller, Location location,
                    Callback<std::shared_ptr<File>> done);
  // Opens them all to read, in few requests, and gives the outcomes in order.
  std::vector<Result<std::shared_ptr<File>>> open_many(const wire::CallerT& caller,
                                                       std::vector<Location> locations);

  // Null if the inode is not open here.
  std::shared_ptr<File> find_open(InodeId inode) const;
  Locks& locks();
  SealedTrees& sealed_trees();

  // File::read() for many ranges of any files, sent as one batch to each storage node.
  void read_many(std::vector<FileRead> reads);

  TrafficByNode traffic();
  // Zeros if it has no cache.
  wire::PeerCountersT cache_counters();
  // All the clients that have one.
  Result<wire::PeersReplyT> peers();
  cluster::RoutingPtr routing() const;

  Result<wire::StatusReplyT> status();
  Result<> change_node(const wire::NodeRequestT& request);

  // For this folder, and for the KV cache, which has a data path of its own.
  Context& context();

 private:
  struct Parts;
  explicit Client(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace spate::client
