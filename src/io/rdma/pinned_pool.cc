#include "io/rdma/pinned_pool.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "io/rpc.h"

namespace spate::io::rdma {
namespace {

constexpr Duration trouble_lifetime = 60s;

// Walks along windows as if they lay end to end.
class WindowCursor {
 public:
  explicit WindowCursor(std::span<const wire::Window> windows) : windows_(windows) {}

  // The next bytes, up to `size`, that lie together.
  wire::Window take(size_t size) {
    const wire::Window& window = windows_.front();
    const wire::Window part(window.address() + taken_bytes_, window.key(),
                            std::min<uint64_t>(size, window.bytes() - taken_bytes_));
    taken_bytes_ += part.bytes();
    if (taken_bytes_ == window.bytes()) {
      windows_ = windows_.subspan(1);
      taken_bytes_ = 0;
    }
    return part;
  }

  void skip(size_t size) {
    while (size > 0) size -= take(size).bytes();
  }

  void plan(Operation::Kind kind, const Buffer& local, const std::shared_ptr<fid_mr>& region,
            std::vector<Operation>& operations) {
    for (size_t offset = 0; offset < local.size();) {
      const wire::Window remote = take(local.size() - offset);
      operations.push_back({kind, local.slice(offset, remote.bytes()), region, remote});
      offset += remote.bytes();
    }
  }

 private:
  std::span<const wire::Window> windows_;
  uint64_t taken_bytes_ = 0;  // Of the first.
};

bool adds_up(const std::vector<wire::Window>& windows, size_t size) {
  for (const wire::Window& window : windows) {
    if (window.bytes() == 0 || window.bytes() > size) return false;
    size -= window.bytes();
  }
  return size == 0;
}

}  // namespace

Result<std::vector<Operation>> PinnedPool::plan_pull(const wire::MemoryOfferT& offer,
                                                     const Buffer& payload) {
  std::vector<Operation> operations;
  const std::shared_ptr<fid_mr> region = SPATE_TRY(pin(payload));
  WindowCursor(offer.payload).plan(Operation::Kind::read, payload, region, operations);
  return operations;
}

Result<std::vector<Operation>> PinnedPool::plan_push(const wire::MemoryOfferT& offer,
                                                     const std::vector<Buffer>& segments) {
  std::vector<Operation> operations;
  WindowCursor cursor(offer.landing);
  for (size_t i = 0; i < segments.size(); ++i) {
    Buffer source = segments[i];
    if (!source.empty()) {
      if (!source.is_pooled()) {
        source = Buffer::allocate_pages(source.size());
        std::ranges::copy(segments[i].span(), source.data());
      }
      const std::shared_ptr<fid_mr> region = SPATE_TRY(pin(source));
      cursor.plan(Operation::Kind::write, source, region, operations);
    }
    cursor.skip(offer.landing_bytes[i] - source.size());
  }
  return operations;
}

Result<std::shared_ptr<fid_mr>> PinnedPool::pin(const Buffer& bytes) {
  const std::shared_ptr<const PagePool::Mapping> mapping = PagePool::mapping_of(bytes.owner());
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = pins_.find(mapping.get()); found != pins_.end()) {
      return found->second.region;
    }
  }
  sweep();
  const Result<Registration> added = domain_->add(mapping->bytes, Reach::our_device);
  if (!added) {
    note_trouble(added.error());
    return fail(added.error());
  }
  const std::lock_guard lock(mutex_);
  return pins_.try_emplace(mapping.get(), mapping, added->region).first->second.region;
}

void PinnedPool::sweep() {
  std::vector<Pin> stale;  // Closed after the lock is released.
  const std::lock_guard lock(mutex_);
  std::erase_if(pins_, [&](const auto& entry) {
    if (!entry.second.mapping.expired()) return false;
    stale.push_back(entry.second);
    return true;
  });
}

void PinnedPool::note_trouble(const Error& cause) {
  if (check_untroubled()) {
    log::warning("{} takes no new connections for a while: {}", domain_->device().name,
                 cause.message);
  }
  const std::lock_guard lock(mutex_);
  trouble_ = cause;
  troubled_until_ = std::chrono::steady_clock::now() + trouble_lifetime;
}

Result<> PinnedPool::check_untroubled() const {
  const std::lock_guard lock(mutex_);
  if (std::chrono::steady_clock::now() < troubled_until_) return fail(trouble_);
  return {};
}

Result<> check_offer(const wire::MemoryOfferT& offer, size_t payload_bytes,
                     size_t reply_room_bytes) {
  const auto& lengths = offer.landing_bytes;
  if (adds_up(offer.payload, payload_bytes) && adds_up(offer.landing, reply_room_bytes) &&
      lengths.size() <= max_segments &&
      std::accumulate(lengths.begin(), lengths.end(), size_t{0}) == reply_room_bytes) {
    return {};
  }
  return fail(EPROTO, "malformed message: the memory offered does not match the request");
}

}  // namespace spate::io::rdma
