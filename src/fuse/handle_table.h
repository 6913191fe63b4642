// Owns what the kernel's file handles point to, so that none is lost when the mount ends with some
// still open. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "fuse/libfuse.h"

namespace spate::fuse {

template <class Handle>
class HandleTable {
 public:
  using Handles = std::unordered_map<uint64_t, std::unique_ptr<Handle>>;

  Handle& add(fuse_file_info& info, std::unique_ptr<Handle> handle) {
    info.fh = reinterpret_cast<uint64_t>(handle.get());
    const std::lock_guard lock(mutex_);
    return *(handles_[info.fh] = std::move(handle));
  }

  static Handle& get(const fuse_file_info& info) {
    return *reinterpret_cast<Handle*>(info.fh);  // NOLINT(performance-no-int-to-ptr)
  }

  std::unique_ptr<Handle> take(const fuse_file_info& info) {
    const std::lock_guard lock(mutex_);
    return std::move(handles_.extract(info.fh).mapped());
  }

  template <class Visit>
  void for_each(Visit visit) {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, handle] : handles_) visit(*handle);
  }

  Handles take_all() {
    const std::lock_guard lock(mutex_);
    return std::exchange(handles_, {});
  }

 private:
  std::mutex mutex_;
  Handles handles_;
};

}  // namespace spate::fuse
