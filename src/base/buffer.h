// A handle to bytes. Copies and slices share the bytes, which live until the last handle goes.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "base/check.h"

namespace spate {

class Buffer {
 public:
  static constexpr size_t page_bytes = 4096;

  Buffer() = default;
  Buffer(std::shared_ptr<void> owner, std::span<std::byte> bytes)
      : owner_(std::move(owner)), bytes_(bytes) {}

  // Uninitialised heap memory, aligned to 8 bytes. For messages.
  static Buffer allocate(size_t size);
  // Uninitialised pooled memory, aligned to a page, so fit for direct I/O. For file data.
  static Buffer allocate_pages(size_t size);
  static Buffer copy_of(std::string_view bytes);
  // Memory that the caller keeps alive until the operation given the handle has completed.
  static Buffer borrow(void* data, size_t size) {
    return {nullptr, {static_cast<std::byte*>(data), size}};
  }

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  std::span<std::byte> span() const { return bytes_; }
  std::string_view view() const { return {reinterpret_cast<const char*>(data()), size()}; }

  // Whether the bytes came from allocate_pages().
  bool is_pooled() const;
  // What keeps the bytes alive. Null if they are borrowed.
  const std::shared_ptr<void>& owner() const { return owner_; }
  // For pooled bytes that the kernel may go on reading after the last handle has gone: their pages
  // are then left to it, instead of being used again.
  void forgo_reuse() const;

  Buffer slice(size_t offset, size_t length) const {
    SPATE_CHECK(offset <= size() && length <= size() - offset);
    return {owner_, bytes_.subspan(offset, length)};
  }

 private:
  std::shared_ptr<void> owner_;
  std::span<std::byte> bytes_;
};

}  // namespace spate
