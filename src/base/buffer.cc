#include "base/buffer.h"

#include <cstdint>
#include <cstring>

#include "base/page_pool.h"

namespace spate {

Buffer Buffer::allocate(size_t size) {
  if (size == 0) return {};
  auto words = std::make_shared_for_overwrite<uint64_t[]>((size + 7) / 8);
  auto* data = reinterpret_cast<std::byte*>(words.get());
  return {std::move(words), {data, size}};
}

Buffer Buffer::allocate_pages(size_t size) {
  if (size == 0) return {};
  std::shared_ptr<std::byte> pages = PagePool::shared().allocate(size);
  std::byte* data = pages.get();
  return {std::move(pages), {data, size}};
}

bool Buffer::is_pooled() const { return PagePool::owns(owner_); }

void Buffer::forgo_reuse() const { PagePool::forgo_reuse(owner_); }

Buffer Buffer::copy_of(std::string_view bytes) {
  Buffer copy = allocate(bytes.size());
  if (!bytes.empty()) std::memcpy(copy.data(), bytes.data(), bytes.size());
  return copy;
}

}  // namespace spate
