// A store as one of its engines provides it: transactions, and what only daemons and backups need.
#pragma once

#include "kv/store.h"
#include "wire/store_generated.h"

namespace spate::kv {

// Reads a whole store while others change it, for however long that takes. Its parts, applied in
// order to an empty store, give the store as it was at one moment between the copy's beginning and
// its end. One thread at a time. After an error it is of no more use.
class Copy {
 public:
  // It may fail if it is left alone for longer than this.
  static constexpr Duration max_pause = 2min;

  virtual ~Copy() = default;
  // Nothing at the end. A part may be empty, and has `max_part_bytes` at most.
  virtual Result<std::optional<wire::MutationsT>> next() = 0;
};

inline constexpr size_t max_part_bytes = 12 * mib;

class Engine : public Store {
 public:
  // For people. It holds no password.
  virtual std::string name() const = 0;
  // Whether other processes can have it open too.
  virtual bool is_shared() const = 0;
  // As begin(), but not slowed down when the engine sheds load. For a few small ones a second.
  virtual Result<std::unique_ptr<Transaction>> begin_urgent() { return begin(); }
  // The engine must outlive it.
  virtual Result<std::unique_ptr<Copy>> begin_copy() = 0;
};

// At most `limit` stored pairs of a range, in order. Fewer means that there are no more.
using ReadRange = std::function<Result<std::vector<KeyValue>>(const KeyRange& range, size_t limit)>;

// The next pairs of `rest`, about a megabyte of them, as mutations that set them. `rest` is left
// with the keys after them, and is empty once there are no more.
Result<wire::MutationsT> take_page(const ReadRange& read, KeyRange& rest);

// For an engine that can hold one snapshot for as long as `read` lives.
std::unique_ptr<Copy> copy_snapshot(ReadRange read);

Result<bool> is_empty(Store& store);

}  // namespace spate::kv
