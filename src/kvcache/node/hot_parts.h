// The parts of values that are kept in memory, up to a size. The least recently used go first.
#pragma once

#include <list>
#include <map>

#include "base/buffer.h"

namespace spate::kvcache {

class HotParts {
 public:
  explicit HotParts(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Empty if it is not here. Nobody may write to the bytes.
  Buffer find(uint64_t serial, uint32_t part);
  void add(uint64_t serial, uint32_t part, Buffer bytes);
  void forget(uint64_t serial);

 private:
  using Name = std::pair<uint64_t, uint32_t>;
  using Order = std::list<std::pair<Name, Buffer>>;

  void erase(Order::iterator part);

  const uint64_t capacity_bytes_;
  uint64_t held_bytes_ = 0;
  Order by_use_;
  std::map<Name, Order::iterator> by_name_;
};

}  // namespace spate::kvcache
