#include "client/memory_budget.h"

#include "base/page_pool.h"

namespace spate::client {

bool MemoryBudget::has_room(Use use, size_t size) const {
  const size_t cost = PagePool::footprint(size);
  const size_t kept_for_reading = limit_bytes_ / 8;
  if (use == Use::reading) return reading_bytes_ == 0 || reading_bytes_ + cost <= kept_for_reading;
  if (use == Use::read_ahead && read_ahead_bytes_ + cost > limit_bytes_ / 2) return false;
  return read_ahead_bytes_ + writing_bytes_ + cost <= limit_bytes_ - kept_for_reading;
}

size_t& MemoryBudget::bytes_for(Use use) {
  if (use == Use::reading) return reading_bytes_;
  return use == Use::read_ahead ? read_ahead_bytes_ : writing_bytes_;
}

Buffer MemoryBudget::take_for_writing(size_t size) {
  SPATE_CHECK(PagePool::footprint(size) <= limit_bytes_ / 8);
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return has_room(Use::writing, size); });
  return take(std::move(lock), Use::writing, size);
}

Buffer MemoryBudget::try_take_for_read_ahead(size_t size) {
  std::unique_lock lock(mutex_);
  return has_room(Use::read_ahead, size) ? take(std::move(lock), Use::read_ahead, size) : Buffer();
}

Buffer MemoryBudget::try_take_for_reading(size_t size) {
  std::unique_lock lock(mutex_);
  if (readers_.empty() && has_room(Use::reading, size)) {
    return take(std::move(lock), Use::reading, size);
  }
  lock.unlock();
  return try_take_for_read_ahead(size);
}

void MemoryBudget::take_for_reading(size_t size, Taker taker) {
  {
    const std::lock_guard lock(mutex_);
    readers_.emplace_back(size, std::move(taker));
  }
  serve_readers();
}

void MemoryBudget::serve_readers() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (readers_.empty() || !has_room(Use::reading, readers_.front().first)) return;
    auto [size, taker] = std::move(readers_.front());
    readers_.pop_front();
    taker(take(std::move(lock), Use::reading, size));
  }
}

Buffer MemoryBudget::take(std::unique_lock<std::mutex> lock, Use use, size_t size) {
  const size_t cost = PagePool::footprint(size);
  bytes_for(use) += cost;
  lock.unlock();
  Buffer pages = Buffer::allocate_pages(size);
  const std::span<std::byte> bytes = pages.span();
  auto give_back = [this, use, cost, pages = std::move(pages)](void*) mutable {
    pages = {};
    std::unique_lock returning(mutex_);
    bytes_for(use) -= cost;
    if (use != Use::reading) return returned_.notify_all();
    if (readers_.empty()) return;
    returning.unlock();
    serve_readers();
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
  return reading_bytes_ + read_ahead_bytes_ + writing_bytes_;
}

}  // namespace spate::client
