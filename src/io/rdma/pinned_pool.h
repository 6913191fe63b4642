// The page pool as one of a server's devices sees it, and the transfers between it and a caller's
// memory. Each of the pool's mappings is registered once, when first used, and for the device
// alone: no peer can reach any of a server's memory. Thread-safe.
#pragma once

#include <mutex>

#include "base/page_pool.h"
#include "io/rdma/endpoint.h"

namespace spate::io::rdma {

class PinnedPool {
 public:
  explicit PinnedPool(std::shared_ptr<Domain> domain) : domain_(std::move(domain)) {}

  const Domain& domain() const { return *domain_; }

  // The offer has passed check_offer(). `payload` is pooled.
  Result<std::vector<Operation>> plan_pull(const wire::MemoryOfferT& offer, const Buffer& payload);
  // Each of the segments fits its landing buffer.
  Result<std::vector<Operation>> plan_push(const wire::MemoryOfferT& offer,
                                           const std::vector<Buffer>& segments);

  // Lets go of the pages that the pool has given back.
  void sweep();

  // The device is short of something, and should get no new connections for a while.
  void note_trouble(const Error& cause);
  Result<> check_untroubled() const;

 private:
  struct Pin {
    std::weak_ptr<const PagePool::Mapping> mapping;
    std::shared_ptr<fid_mr> region;
  };

  Result<std::shared_ptr<fid_mr>> pin(const Buffer& bytes);

  const std::shared_ptr<Domain> domain_;
  mutable std::mutex mutex_;
  std::unordered_map<const PagePool::Mapping*, Pin> pins_;
  Error trouble_;
  TimePoint troubled_until_;
};

// That its windows add up to the sizes that its request gives.
Result<> check_offer(const wire::MemoryOfferT& offer, size_t payload_bytes,
                     size_t reply_room_bytes);

}  // namespace spate::io::rdma
