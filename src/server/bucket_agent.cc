#include "server/bucket_agent.h"

#include <cerrno>

#include "base/log.h"
#include "bucket/tier.h"

namespace spate::server {
namespace {

// So that an asker can tell a long load from a node that hangs.
constexpr Duration answer_within = 2s;
constexpr size_t max_queued_loads = 4096;
// Short, so that neither a node that stops nor one that is killed holds anything up for long.
constexpr Duration agent_deadline = 10s;
constexpr Duration agent_lease = 10s;
constexpr Duration load_warning_interval = 10s;

// Keeps the first failure, for the link's record.
class PolicyObserver final : public bucket::Observer {
 public:
  void on_step(const std::string&) override {}
  void on_file() override {}
  void on_bytes(uint64_t) override {}
  void on_remark(const std::string&) override {}
  void on_failure(const Error& error) override {
    const std::lock_guard lock(mutex_);
    if (failures_++ == 0) first_ = error.message;
  }

  std::string describe() const {
    return failures_ == 0 ? "" : fmt::format("; {} failed, the first: {}", failures_, first_);
  }

 private:
  std::mutex mutex_;
  uint64_t failures_ = 0;
  std::string first_;
};

}  // namespace

BucketAgent::BucketAgent(io::Scheduler& scheduler, client::Options options)
    : scheduler_(scheduler), options_(std::move(options)) {
  options_.deadline = agent_deadline;
  options_.lease = agent_lease;
  options_.share_manifests = false;
}

BucketAgent::~BucketAgent() { stopping_ = true; }

std::map<std::string, uint64_t> BucketAgent::counters() const {
  return {{"bucket_loads", loads_done_},
          {"bucket_loaded_bytes", loaded_bytes_},
          {"bucket_failed_loads", failed_loads_}};
}

Result<client::Client*> BucketAgent::connect() {
  const std::lock_guard lock(client_mutex_);
  if (stopping_) return fail(EAGAIN, "the storage node is stopping");
  if (!client_) client_ = SPATE_TRY(client::Client::connect(options_));
  return client_.get();
}

void BucketAgent::handle(const io::Request& request, Callback<io::Reply> done) {
  if (request.method == wire::Method::load) {
    const auto message = wire::decode<wire::LoadRequestT>(request.message.span());
    return message ? begin_load(*message, std::move(done)) : done(fail(message.error()));
  }
  const auto message = wire::decode<wire::RunPolicyRequestT>(request.message.span());
  if (!message) return done(fail(message.error()));
  done(io::make_reply<wire::EmptyT>({}));
  const std::lock_guard lock(mutex_);
  if (running_policies_.size() >= wire::max_bucket_links ||
      !running_policies_.insert(message->link).second)
    return;
  policy_threads_.post([this, link = message->link] {
    if (const Result<> ran = run_policy(link); !ran && ran.error().code != EBUSY) {
      log::debug("the policy of inode {}: {}", raw(link), ran.error().message);
    }
    const std::lock_guard ending(mutex_);
    running_policies_.erase(link);
  });
}

void BucketAgent::begin_load(const wire::LoadRequestT& request, Callback<io::Reply> done) {
  const Segment segment(request.inode, request.epoch, request.offset);
  const std::lock_guard lock(mutex_);
  if (loads_.size() >= max_queued_loads && !loads_.contains(segment)) {
    return scheduler_.post_after(
        answer_within,
        [done = std::move(done), reply = still_loading()]() mutable { done(std::move(reply)); });
  }
  const auto [entry, is_new] = loads_.try_emplace(segment);
  entry->second.emplace(++last_asker_, std::move(done));
  scheduler_.post_after(
      answer_within, [this, segment, asker = last_asker_] { tell_to_ask_again(segment, asker); });
  if (is_new) loaders_.post([this, segment, request] { load(segment, request); });
}

void BucketAgent::tell_to_ask_again(const Segment& segment, uint64_t asker) {
  std::unique_lock lock(mutex_);
  const auto found = loads_.find(segment);
  if (found == loads_.end()) return;
  auto waiting = found->second.extract(asker);
  Result<io::Reply> reply = still_loading();
  lock.unlock();
  if (waiting) waiting.mapped()(std::move(reply));
}

// While loads are failing, the wait in the queue counts towards the asker's deadline.
Result<io::Reply> BucketAgent::still_loading() const {
  if (outage_) return fail(*outage_);
  return io::make_reply<wire::LoadReplyT>(wire::LoadReplyT{});
}

void BucketAgent::load(const Segment& segment, const wire::LoadRequestT& request) {
  const Result<client::Client*> client = connect();
  const Result<uint64_t> fetched =
      client ? bucket::load_segment(**client, request, memory_, stopping_) : fail(client.error());
  loads_done_ += fetched.value_or(0) > 0 ? 1 : 0;
  loaded_bytes_ += fetched.value_or(0);

  std::unique_lock lock(mutex_);
  Askers askers = std::move(loads_.extract(segment).mapped());
  if (fetched.value_or(0) > 0 || loads_.empty()) {
    outage_.reset();
  } else if (!fetched && fetched.error().code == EAGAIN) {
    outage_ = fetched.error();
  }
  if (!fetched && fetched.error().code != ESTALE && !stopping_) {
    ++failed_loads_;
    if (scheduler_.now() >= next_warning_at_) {
      next_warning_at_ = scheduler_.now() + load_warning_interval;
      log::warning("cannot load inode {}: {}", raw(request.inode), fetched.error().message);
    }
  }
  lock.unlock();
  wire::LoadReplyT reply{.is_done = true, .fetched_bytes = fetched.value_or(0)};
  for (auto& [number, done] : askers) {
    done(fetched ? io::make_reply<wire::LoadReplyT>(reply) : fail(fetched.error()));
    reply.fetched_bytes = 0;
  }
}

Result<> BucketAgent::run_policy(InodeId link) {
  PolicyObserver observer;
  bucket::Job job{*SPATE_TRY(connect()), {}, observer, &stopping_};
  const wire::BucketReplyT shown = SPATE_TRY(bucket::show_link(job, link));
  const wire::TierPolicyT* policy = shown.record->policy.get();
  if (policy == nullptr ||
      unix_seconds(scheduler_.wall_time()) - shown.record->last_run_s < policy->every_s)
    return {};

  const wire::InodeT top = SPATE_TRY(job.client.stat({}, {link}, false));
  job.caller = *policy->caller;
  bucket::Tiered total;
  Result<> ran = bucket::tier(job, top, top.name, *policy->rules, 0s, total);
  if (stopping_ || (!ran && ran.error().code == EBUSY)) return ran;
  if (!ran) observer.on_failure(ran.error());
  const std::string outcome = total.describe() + observer.describe();
  if (!observer.describe().empty()) log::warning("the policy of {}: {}", top.name, outcome);
  job.caller = {};
  wire::BucketRequestT note;
  note.directory = link;
  note.action = wire::BucketAction::note_run;
  note.outcome = outcome;
  SPATE_TRY(bucket::ask_about_link(job, std::move(note)));
  return {};
}

}  // namespace spate::server
