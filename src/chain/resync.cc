#include "chain/resync.h"

#include "base/log.h"

namespace spate::chain {
namespace {

constexpr size_t max_chunks_under_way = 8;
constexpr Duration retry_pause = 200ms;

// The last key up to which a page lists everything.
wire::ChunkKey end_of(const wire::InventoryReplyT& page, ChainId chain) {
  return page.more && !page.chunks.empty() ? page.chunks.back().key() : wire::last_key(chain);
}

}  // namespace

// One version of one chain. It ends when the Resyncer lets go of it.
class Resyncer::Job : public std::enable_shared_from_this<Job> {
 public:
  Job(Resyncer& owner, ChainId chain, ChainVersion version, wire::ChainMember successor)
      : owner_(owner),
        chain_(chain),
        version_(version),
        successor_(successor),
        page_start_(wire::first_key(chain)) {}

  ChainVersion version() const { return version_; }
  wire::ResyncReport report() const { return {version_, checked_bytes_, chain_, done_}; }

  void start_page() {
    wire::InventoryRequestT request;
    request.disk = successor_.disk();
    request.chain_version = version_;
    request.from = page_start_;
    owner_.ports_.ask(successor_.node(), request, if_alive(&Job::compare));
  }

 private:
  struct Difference {
    wire::ChunkVersion theirs;
    uint32_t length = 0;
  };

  template <class... Arguments>
  std::move_only_function<void(Arguments...)> if_alive(void (Job::*step)(Arguments...)) {
    return [weak = weak_from_this(), step](Arguments... arguments) {
      if (const auto job = weak.lock()) (job.get()->*step)(std::move(arguments)...);
    };
  }

  void compare(Result<wire::InventoryReplyT> theirs) {
    if (!theirs) return retry_page(theirs.error());
    const Result<wire::InventoryReplyT> ours = owner_.ports_.own_inventory(page_start_);
    if (!ours) return retry_page(ours.error());
    page_end_ = std::min(end_of(*ours, chain_), end_of(*theirs, chain_));

    for (const wire::ChunkSummary& chunk : theirs->chunks) {
      if (chunk.key() <= page_end_ && chunk.key() >= page_start_) {
        differences_[chunk.key()].theirs = chunk.version();
      }
    }
    checked_bytes_ = checked_before_page_;
    for (const wire::ChunkSummary& chunk : ours->chunks) {
      if (chunk.key() > page_end_) break;
      Difference& difference = differences_[chunk.key()];
      difference.length = chunk.length();
      // A change under way may have begun before the successor was there to get it.
      if (!chunk.settled() || difference.theirs != chunk.version()) continue;
      differences_.erase(chunk.key());
      checked_bytes_ += chunk.length();
    }
    advance();
  }

  void advance() {
    io::Scheduler& scheduler = owner_.ports_.scheduler;
    while (!failure_ && under_way_ < max_chunks_under_way && !differences_.empty()) {
      const auto next = differences_.extract(differences_.begin());
      ++under_way_;
      scheduler.post_after(owner_.pacer_.reserve(scheduler.now(), next.mapped().length),
                           std::bind_front(if_alive(&Job::send), next.key(), next.mapped()));
    }
    if (under_way_ > 0) return;
    if (failure_) return retry_page(*std::exchange(failure_, std::nullopt));
    done_ = page_end_ == wire::last_key(chain_);
    if (done_) return;
    page_start_ = wire::key_after(page_end_);
    checked_before_page_ = checked_bytes_;
    start_page();
  }

  void send(wire::ChunkKey key, Difference difference) {
    owner_.ports_.submit(key, {version_, difference.theirs},
                         std::bind_front(if_alive(&Job::on_sent), difference.length));
  }

  void on_sent(uint32_t length, Result<> result) {
    --under_way_;
    if (result) {
      checked_bytes_ += length;
      owner_.sent_bytes_ += length;
    } else {
      failure_ = result.error();
    }
    advance();
  }

  void retry_page(const Error& cause) {
    if (cause.code != EREMCHG && cause.code != EAGAIN && !std::exchange(complained_, true)) {
      log::warning("the resync of chain {} is held up: {}", raw(chain_), cause.message);
    }
    differences_.clear();
    owner_.ports_.scheduler.post_after(retry_pause, if_alive(&Job::start_page));
  }

  Resyncer& owner_;
  const ChainId chain_;
  const ChainVersion version_;
  const wire::ChainMember successor_;

  wire::ChunkKey page_start_;
  wire::ChunkKey page_end_;
  std::map<wire::ChunkKey, Difference> differences_;  // Those not yet under way.
  size_t under_way_ = 0;
  std::optional<Error> failure_;
  uint64_t checked_before_page_ = 0;
  uint64_t checked_bytes_ = 0;
  bool done_ = false;
  bool complained_ = false;
};

void Resyncer::on_routing(const cluster::Routing& routing) {
  std::map<ChainId, std::shared_ptr<Job>> earlier = std::exchange(jobs_, {});
  for (const auto& chain : routing.message().chains) {
    const auto& members = chain->members;
    const auto syncing =
        std::ranges::find(members, wire::ReplicaState::syncing, &wire::ChainMember::state);
    if (syncing == members.begin() || syncing == members.end()) continue;
    if (std::prev(syncing)->disk() != disk_) continue;

    std::shared_ptr<Job>& job = jobs_[chain->id] = earlier[chain->id];
    if (job && job->version() == chain->version) continue;
    job = std::make_shared<Job>(*this, chain->id, chain->version, *syncing);
    job->start_page();
  }
}

std::vector<wire::ResyncReport> Resyncer::reports() const {
  std::vector<wire::ResyncReport> reports;
  reports.reserve(jobs_.size());
  for (const auto& [chain, job] : jobs_) reports.push_back(job->report());
  return reports;
}

}  // namespace spate::chain
