// The ordered key-value index of one disk's chunks. Unlike a Store it has a single user, and so
// no transactions.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace spate::kv {

// The side of an index that reads. Damage is an error, never a missing key.
class IndexView {
 public:
  // Returns whether to go on.
  using Visitor = std::function<Result<bool>(std::string_view key, std::string_view value)>;

  virtual ~IndexView() = default;

  virtual Result<std::optional<std::string>> get(std::string_view key) = 0;
  // Visits the keys in [begin, end) in order, as they were at one moment.
  virtual Result<> scan(std::string_view begin, std::string_view end, const Visitor& visit) = 0;
};

// An index belongs to one scheduler: calls are made there, and callbacks run there, never inside
// the call.
class Index : public IndexView {
 public:
  // Sets a key, or without a value removes it.
  struct Change {
    std::string key;
    std::optional<std::string> value;
  };
  using Batch = std::vector<Change>;

  // Applies the changes in order, atomically and durably, after those of earlier calls. They show
  // from some moment between becoming durable and the callback. After a failure it is unknown
  // whether they will be there when the index is next opened.
  virtual void write(Batch batch, Callback<> done) = 0;
};

}  // namespace spate::kv
