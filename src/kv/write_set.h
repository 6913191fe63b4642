// Writes that have not reached the store yet: those of one transaction, or of several in order.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kv/store.h"

namespace spate::kv {

class WriteSet {
 public:
  struct Atomic {
    enum class Kind { add, max } kind;
    uint64_t operand;
  };

  // What becomes of one key: atomic operations on its stored value or, without any, a replacement.
  struct Write {
    std::vector<Atomic> atomics;
    std::optional<std::string> replacement;

    bool needs_stored_value() const { return !atomics.empty(); }
    std::optional<std::string> applied_to(const std::optional<std::string>& stored) const;
  };

  using Writes = std::map<std::string, Write, std::less<>>;
  // The ends of disjoint ranges, by their beginnings.
  using Ranges = std::map<std::string, std::string, std::less<>>;

  // No value clears the key.
  void replace(std::string_view key, std::optional<std::string> value);
  void apply(std::string_view key, Atomic atomic);
  void clear_range(KeyRange range);
  void append(WriteSet later);

  // The cleared ranges take effect first, then the writes.
  const Ranges& cleared() const { return cleared_; }
  const Writes& writes() const { return writes_; }

  bool empty() const { return writes_.empty() && cleared_.empty(); }
  // The end of the cleared range that holds `key`, or null.
  const std::string* cleared_until(std::string_view key) const;
  bool touches(const KeyRange& range) const;

 private:
  Ranges cleared_;
  Writes writes_;
};

}  // namespace spate::kv
