// Runs the transactions that would fight over one record as one. While a transaction for a record
// is under way, those that arrive gather into the next. So however many clients write the record,
// the only rivals in the store are the meta servers. Thread-safe.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "kv/store.h"

namespace spate::meta {

class Combiner {
 public:
  using Body = std::function<Result<>(kv::Transaction&)>;

  explicit Combiner(kv::Store& store) : store_(store) {}

  // As kv::run_transaction(), but `body` may run on another caller's thread, and its error fails
  // the whole transaction. So it should keep to itself an error that is only its own.
  Result<> run(uint64_t record, const Body& body);

 private:
  struct Batch {
    std::vector<const Body*> bodies;
    std::optional<Result<>> outcome;
  };
  struct Line {
    std::shared_ptr<Batch> gathering;
    bool is_running = false;
    Duration pause{};
  };

  kv::Store& store_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::map<uint64_t, Line> lines_;
};

}  // namespace spate::meta
