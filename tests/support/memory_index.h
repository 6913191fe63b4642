// An Index in memory, with seeded delays, failures on demand, and power cuts that may lose the
// batches under way.
#pragma once

#include <cerrno>
#include <deque>
#include <map>

#include "base/random.h"
#include "io/clock.h"
#include "kv/index.h"

namespace spate::testing {

class MemoryIndex final : public kv::Index {
 public:
  explicit MemoryIndex(io::Scheduler& scheduler, uint64_t seed = 1)
      : scheduler_(scheduler), random_(seed) {}

  // A batch shows after a random time up to this, and its callback runs after as long again.
  Duration max_delay = 0s;
  bool fail_writes = false;

  size_t gets = 0;
  size_t batches = 0;
  // What is durable. A test may inspect or damage it.
  std::map<std::string, std::string, std::less<>> contents;

  Result<std::optional<std::string>> get(std::string_view key) override {
    ++gets;
    const auto found = contents.find(key);
    if (found == contents.end()) return std::nullopt;
    return found->second;
  }

  Result<> scan(std::string_view begin, std::string_view end, const Visitor& visit) override {
    for (auto at = contents.lower_bound(begin); at != contents.end() && at->first < end; ++at) {
      if (!SPATE_TRY(visit(at->first, at->second))) break;
    }
    return {};
  }

  void write(Batch batch, Callback<> done) override {
    ++batches;
    if (fail_writes) {
      return scheduler_.post([done = std::move(done)]() mutable {
        done(fail(EIO, "the memory index was told to fail"));
      });
    }
    under_way_.push_back({std::move(batch), std::move(done)});
    scheduler_.post_after(delay(), [this] {
      scheduler_.post_after(delay(), [finished = apply_oldest()]() mutable { finished({}); });
    });
  }

  // Some of the oldest batches under way land. The scheduler must drop the index's tasks.
  void cut_power() {
    while (!under_way_.empty() && random_.below(2) == 0) apply_oldest();
    under_way_.clear();
  }

 private:
  struct Write {
    Batch batch;
    Callback<> done;
  };

  Duration delay() { return Duration(random_.below(max_delay.count() + 1)); }

  Callback<> apply_oldest() {
    Write write = std::move(under_way_.front());
    under_way_.pop_front();
    for (Change& change : write.batch) {
      if (change.value) {
        contents[change.key] = *std::move(change.value);
      } else {
        contents.erase(change.key);
      }
    }
    return std::move(write.done);
  }

  io::Scheduler& scheduler_;
  Random random_;
  std::deque<Write> under_way_;
};

}  // namespace spate::testing
