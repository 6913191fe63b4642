// What a client or a storage node has of RDMA: its devices, which are opened when first needed, and
// the memory that it offers through them. Thread-safe. It must outlive the loops that use it.
#pragma once

#include <atomic>
#include <mutex>

#include "base/thread_pool.h"
#include "io/rdma/exposures.h"

namespace spate::io::rdma {

class Fabric {
 public:
  explicit Fabric(TransportOptions options, Exposures::Limits limits = {});

  const TransportOptions& options() const { return options_; }
  // Whether a connection that cannot have RDMA fails, instead of using TCP.
  bool is_required() const { return is_required_; }

  // Why RDMA is not to be had, as far as that is known yet. Never blocks.
  Result<> check_usable() const;
  // Blocks the first time, for up to seconds.
  Result<const std::vector<Device>*> devices();
  // Whether that would not block.
  bool is_settled() const { return is_settled_; }
  // For a caller that does without them if need be. Logs the cause of that, once.
  Result<const std::vector<Device>*> devices_or_warn();

  // Lets transfers use these bytes in place. Without RDMA they are merely noted.
  Result<> register_memory(std::span<std::byte> bytes);
  Result<> unregister_memory(const void* start) { return exposures_.remove_region(start); }

  Exposures& exposures() { return exposures_; }
  // Counts up for each `kind` of connection, from a random start.
  uint64_t next_turn(const std::string& kind);
  // For the steps of connecting that block.
  ThreadPool& helpers() { return helpers_; }

 private:
  Result<> open();

  const TransportOptions options_;
  bool is_required_ = false;
  std::atomic<bool> has_warned_ = false;
  std::once_flag opening_;
  std::atomic<bool> is_settled_ = false;
  std::vector<Device> devices_;
  mutable std::mutex mutex_;
  Result<> usable_;
  std::map<std::string, uint64_t> turns_;
  Exposures exposures_;
  ThreadPool helpers_{"spate-rdma", 4};  // Last, since its tasks use the rest.
};

}  // namespace spate::io::rdma
