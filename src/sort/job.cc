#include "sort/job.h"

#include <array>
#include <atomic>

#include "base/thread_pool.h"
#include "sort/plan.h"

namespace spate::sort {

Result<> share_out(client::Team& team, uint64_t count,
                   const std::function<Result<>(unsigned lane, uint64_t piece)>& work) {
  std::atomic<uint64_t> next = team.rank().index;
  std::array<Result<>, lanes> outcomes;
  std::array<std::thread, lanes> threads;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    threads[lane] = start_thread("spate-sort", [&, lane] {
      Result<>& outcome = outcomes[lane];
      for (uint64_t piece = 0; outcome && (piece = next.fetch_add(team.rank().count)) < count;) {
        outcome = work(lane, piece);
      }
      next = count;
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Result<>& outcome : outcomes) SPATE_TRY(outcome);
  return {};
}

}  // namespace spate::sort
