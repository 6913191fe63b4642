#include "server/storage_cutter.h"

#include <cerrno>

#include "base/random.h"
#include "io/network.h"

namespace spate::server {
namespace {

constexpr Duration retry_deadline = 3s;
// A little longer, so that the writer's own error, which names the cause, usually comes first.
constexpr Duration max_wait = retry_deadline + 1s;

// Shared with callbacks that may outlive the wait.
struct Round {
  size_t unanswered = 0;
  meta::FailedChains failures;
};

}  // namespace

StorageCutter::StorageCutter(io::ClusterKey key, meta::GetRouting routing)
    : loop_("meta-cuts"),
      routing_(std::move(routing)),
      network_(io::make_tcp_network(loop_, std::move(key))),
      writer_(loop_, *network_, routing_, ClientId{unique_id()}, retry_deadline) {}

StorageCutter::~StorageCutter() { loop_.stop(); }

meta::FailedChains StorageCutter::cut(const meta::CutsByChain& cuts) {
  const auto round = std::make_shared<Round>();
  const TimePoint deadline = loop_.now() + retry_deadline;
  std::unique_lock lock(mutex_);
  for (const auto& [chain, chain_cuts] : cuts) {
    round->failures[chain] = {ETIMEDOUT, "its storage nodes have not answered"};
    if (interrupted_) continue;
    ++round->unanswered;
    Callback<> done = [this, round, chain, deadline](Result<> outcome) {
      // The writer gives EIO for an outage as for a fault, but only once its deadline has passed.
      if (!outcome && loop_.now() >= deadline) outcome.error().code = ETIMEDOUT;
      const std::lock_guard answer_lock(mutex_);
      if (outcome) {
        round->failures.erase(chain);
      } else {
        round->failures[chain] = std::move(outcome).error();
      }
      if (--round->unanswered == 0) answered_.notify_all();
    };
    loop_.post([this, chain, batch = chain_cuts, done = std::move(done)]() mutable {
      writer_.cut(chain, std::move(batch), std::move(done));
    });
  }
  answered_.wait_for(lock, max_wait, [&] { return round->unanswered == 0 || interrupted_; });
  return round->failures;
}

void StorageCutter::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  answered_.notify_all();
}

}  // namespace spate::server
