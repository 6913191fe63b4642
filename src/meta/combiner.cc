#include "meta/combiner.h"

#include <algorithm>
#include <thread>

#include "base/random.h"

namespace spate::meta {
namespace {

constexpr Duration max_combiner_pause = 100ms;

}  // namespace

Result<> Combiner::run(uint64_t record, const Body& body) {
  std::unique_lock lock(mutex_);
  Line& line = lines_[record];  // It stays while it has a batch.
  if (!line.gathering) line.gathering = std::make_shared<Batch>();
  const std::shared_ptr<Batch> batch = line.gathering;
  batch->bodies.push_back(&body);
  finished_.wait(lock, [&] { return batch->outcome || !line.is_running; });
  if (batch->outcome) return *batch->outcome;

  line.is_running = true;
  if (const Duration pause = line.pause; pause > 0s) {
    lock.unlock();
    std::this_thread::sleep_for(pause);
    lock.lock();
  }
  line.gathering = nullptr;
  lock.unlock();
  const TimePoint began = std::chrono::steady_clock::now();
  Result<> outcome = kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    for (const Body* member : batch->bodies) SPATE_TRY((*member)(transaction));
    return {};
  });
  const Duration took = std::chrono::steady_clock::now() - began;

  lock.lock();
  batch->outcome = outcome;
  line.is_running = false;
  // Batches that followed each other without a gap would shut out every other use of the record.
  line.pause = Duration(unique_id() % (1 + std::min(4 * took, max_combiner_pause).count()));
  if (!line.gathering) lines_.erase(record);
  finished_.notify_all();
  return outcome;
}

}  // namespace spate::meta
