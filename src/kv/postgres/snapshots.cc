#include "kv/postgres/snapshots.h"

#include <array>

#include "kv/postgres/tables.h"

namespace spate::kv::postgres {

Snapshot::~Snapshot() {
  if (!connection_) return;
  if (!failure_ && connection_->send(std::array{commit_transaction()})) {
    source_.pool_.give_back(*std::move(connection_));
  } else {
    source_.pool_.forget_one();
  }
}

void Snapshot::want(std::string_view key) {
  const std::lock_guard lock(mutex_);
  if (!known_.contains(key)) wanted_.emplace(key);
}

Result<std::optional<std::string>> Snapshot::get(std::string_view key) {
  std::unique_lock lock(mutex_);
  while (true) {
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    if (failure_) return fail(*failure_);
    wanted_.emplace(key);
    if (is_exchanging_) {
      answered_.wait(lock);
    } else {
      SPATE_TRY(exchange(lock, std::nullopt));
    }
  }
}

Result<std::vector<KeyValue>> Snapshot::get_range(const KeyRange& range, size_t limit) {
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [this] { return !is_exchanging_; });
  if (failure_) return fail(*failure_);
  const std::optional<Rows> rows = SPATE_TRY(exchange(lock, select_range(range, limit)));
  lock.unlock();
  return rows ? to_pairs(*rows) : std::vector<KeyValue>();
}

Result<std::optional<Rows>> Snapshot::exchange(std::unique_lock<std::mutex>& lock,
                                               std::optional<Statement> extra) {
  const bool has_extra = extra.has_value();
  std::vector<std::string> keys;
  is_exchanging_ = true;
  lock.unlock();
  Result<std::vector<Rows>> answers = take_wanted_and_run(std::move(extra), keys);
  lock.lock();
  is_exchanging_ = false;
  answered_.notify_all();
  if (!answers) {
    failure_ = std::move(answers).error();
    if (failure_->code == EBUSY) failure_->code = EAGAIN;
    return fail(*failure_);
  }

  std::optional<Rows> extra_rows;
  if (has_extra) extra_rows = std::move(answers->back());
  if (keys.empty()) return extra_rows;
  for (auto& [key, value] : to_pairs(answers->at(answers->size() - (has_extra ? 2 : 1)))) {
    known_.emplace(std::move(key), std::move(value));
  }
  for (std::string& key : keys) {
    wanted_.erase(key);
    known_.try_emplace(std::move(key));
  }
  return extra_rows;
}

Result<std::vector<Rows>> Snapshot::take_wanted_and_run(std::optional<Statement> extra,
                                                        std::vector<std::string>& keys) {
  std::vector<Statement> statements;
  std::unique_lock taking(source_.taking_, std::defer_lock);
  if (!connection_) {
    taking.lock();
    connection_ = SPATE_TRY(source_.admit_no_more(*this));
    statements = {begin_snapshot(), select_version()};
  }
  {
    const std::lock_guard lock(mutex_);
    keys.assign(wanted_.begin(), wanted_.end());
  }
  if (!keys.empty()) {
    statements.push_back(select_keys(std::vector<std::string_view>(keys.begin(), keys.end())));
  }
  if (extra) statements.push_back(*std::move(extra));
  std::vector<Rows> answers = SPATE_TRY(connection_->run(statements));
  if (taking.owns_lock()) version_ = answers.at(1).number(0, 0);
  return answers;
}

std::shared_ptr<Snapshot> Snapshots::join() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Snapshot> snapshot = gathering_.lock();
  if (!snapshot) gathering_ = snapshot = std::make_shared<Snapshot>(*this);
  return snapshot;
}

Result<Connection> Snapshots::admit_no_more(const Snapshot& snapshot) {
  Result<Connection> connection = pool_.take();
  const std::lock_guard lock(mutex_);
  if (gathering_.lock().get() == &snapshot) gathering_.reset();
  return connection;
}

}  // namespace spate::kv::postgres
