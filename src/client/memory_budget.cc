#include "client/memory_budget.h"

#include "base/page_pool.h"

namespace spate::client {

Buffer MemoryBudget::take_for_writing(size_t size) {
  const size_t cost = PagePool::footprint(size);
  SPATE_CHECK(cost <= limit_bytes_ / 4);
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return used_bytes_ + cost <= limit_bytes_; });
  used_bytes_ += cost;
  lock.unlock();
  return allocate(size, false);
}

Buffer MemoryBudget::try_take_for_read_ahead(size_t size) {
  const size_t cost = PagePool::footprint(size);
  std::unique_lock lock(mutex_);
  if (used_bytes_ + cost > limit_bytes_ || read_ahead_bytes_ + cost > limit_bytes_ / 2) return {};
  used_bytes_ += cost;
  read_ahead_bytes_ += cost;
  lock.unlock();
  return allocate(size, true);
}

Buffer MemoryBudget::allocate(size_t size, bool for_read_ahead) {
  Buffer pages = Buffer::allocate_pages(size);
  const std::span<std::byte> bytes = pages.span();
  auto give_back = [this, for_read_ahead, pages = std::move(pages)](void*) mutable {
    const size_t cost = PagePool::footprint(std::exchange(pages, {}).size());
    const std::lock_guard lock(mutex_);
    used_bytes_ -= cost;
    if (for_read_ahead) read_ahead_bytes_ -= cost;
    returned_.notify_all();
  };
  return {std::shared_ptr<void>(bytes.data(), std::move(give_back)), bytes};
}

bool MemoryBudget::try_keep_filling(size_t size) {
  const size_t cost = PagePool::footprint(size);
  const std::lock_guard lock(mutex_);
  if (filling_bytes_ + cost > limit_bytes_ / 4) return false;
  filling_bytes_ += cost;
  return true;
}

void MemoryBudget::let_go(size_t size) {
  const std::lock_guard lock(mutex_);
  filling_bytes_ -= PagePool::footprint(size);
}

size_t MemoryBudget::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return used_bytes_;
}

}  // namespace spate::client
