#include "kv/rocksdb/group_commit.h"

#include <algorithm>
#include <cerrno>

#include "base/thread_pool.h"

namespace spate::kv {
namespace {

// Of writes kept to check conflicts against. A transaction that needs older ones runs again.
constexpr size_t max_history_bytes = 64 * mib;

Result<> conflict() { return fail(EAGAIN, "the transaction conflicts with another"); }

}  // namespace

struct GroupCommit::Group {
  uint64_t version = 0;
  WriteSet writes;
  size_t size_bytes = 0;
  TimePoint due_at = TimePoint::max();
  std::vector<Callback<>> members;
  // Until the group is visible, another attempt of theirs would only conflict again.
  std::vector<Callback<>> losers;
  std::optional<TimePoint> written_at;
  std::weak_ptr<const Moment> moment_before;
};

GroupCommit::GroupCommit(const Database& database, Write write)
    : database_(database),
      write_(std::move(write)),
      latest_(std::make_shared<Moment>(database, 0)),
      writer_(start_thread("store-writer", [this] { keep_writing(); })) {}

GroupCommit::~GroupCommit() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  due_sooner_.notify_one();
  writer_.join();
}

std::shared_ptr<const Moment> GroupCommit::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

void GroupCommit::propose(Proposal proposal, Callback<> done) {
  const TimePoint due_at = std::chrono::steady_clock::now() + proposal.patience;
  std::unique_lock lock(mutex_);
  if (proposal.read_version < forgotten_version_) {
    lock.unlock();
    return done(fail(EAGAIN, "the transaction is too old"));
  }
  Group* group = find_conflict(proposal);
  if (group == nullptr) {
    if (gathering_ == nullptr) {
      gathering_ = history_.emplace_back(std::make_unique<Group>()).get();
      gathering_->version = ++last_version_;
    }
    group = gathering_;
    group->writes.append(std::move(proposal.writes));
    group->size_bytes += proposal.size_bytes;
    history_bytes_ += proposal.size_bytes;
    group->members.push_back(std::move(done));
  } else if (!group->written_at) {
    group->losers.push_back(std::move(done));
  } else {
    lock.unlock();
    return done(conflict());
  }
  if (due_at >= group->due_at) return;
  group->due_at = due_at;
  lock.unlock();
  due_sooner_.notify_one();
}

GroupCommit::Group* GroupCommit::find_conflict(const Proposal& proposal) const {
  for (auto group = history_.rbegin();
       group != history_.rend() && (*group)->version > proposal.read_version; ++group) {
    const auto is_touched = [&](const KeyRange& read) { return (*group)->writes.touches(read); };
    if (std::ranges::any_of(proposal.reads, is_touched)) return group->get();
  }
  return nullptr;
}

void GroupCommit::keep_writing() {
  std::unique_lock lock(mutex_);
  while (gathering_ != nullptr || !stopping_) {
    if (gathering_ == nullptr) {
      due_sooner_.wait(lock);
    } else if (const TimePoint due_at = gathering_->due_at;
               !stopping_ && std::chrono::steady_clock::now() < due_at) {
      due_sooner_.wait_until(lock, due_at);
    } else {
      write_gathered(lock);
      lock.lock();
    }
  }
}

// Returns with `lock` released.
void GroupCommit::write_gathered(std::unique_lock<std::mutex>& lock) {
  Group& group = *std::exchange(gathering_, nullptr);
  lock.unlock();
  const Result<> outcome = write_(group.writes);
  auto moment = std::make_shared<const Moment>(database_, group.version);

  lock.lock();
  std::vector<Callback<>> members = std::move(group.members);
  std::vector<Callback<>> losers = std::move(group.losers);
  group.written_at = std::chrono::steady_clock::now();
  group.moment_before = latest_;
  latest_.swap(moment);
  forget_history();
  lock.unlock();

  for (Callback<>& member : members) member(outcome);
  for (Callback<>& loser : losers) loser(conflict());
}

void GroupCommit::forget_history() {
  while (!history_.empty()) {
    const Group& oldest = *history_.front();
    if (!oldest.written_at) return;
    const bool is_needed =
        !oldest.moment_before.expired() &&
        std::chrono::steady_clock::now() - *oldest.written_at < max_transaction_age;
    if (is_needed && history_bytes_ <= max_history_bytes) return;
    forgotten_version_ = oldest.version;
    history_bytes_ -= oldest.size_bytes;
    history_.pop_front();
  }
}

}  // namespace spate::kv
