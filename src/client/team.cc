#include "client/team.h"

#include <algorithm>
#include <cerrno>
#include <thread>

namespace spate::client {
namespace {

constexpr Duration team_check_interval = 500ms;
constexpr size_t max_watched_per_check = 32;
constexpr Duration tell_after = 3s;
// After a failure, how long the others get to read its cause.
constexpr Duration time_to_hear_failure = 2s;

constexpr const char* call_message = "call";
constexpr const char* failure_message = "failure";
constexpr const char* start_message = "start";
constexpr const char* end_message = "end";

std::string arrival_message(uint32_t rank) { return fmt::format("arrival-{}", rank); }

std::string step_message(uint32_t step, uint32_t rank) {
  return fmt::format("step-{}-{}", step, rank);
}

}  // namespace

Result<> Team::work_together(Client& client, Options options,
                             const std::function<Result<>(Team&)>& work) {
  Team team(client, std::move(options));
  if (team.options_.folder.empty()) {
    SPATE_CHECK(team.rank().count == 1);
    return work(team);
  }
  if (Result<> placed = team.rank().leads() ? team.take_lead() : team.join(); !placed) {
    // The leader may be counting on this rank already.
    return team.own_ && placed.error().code == EINTR ? team.disband(std::move(placed)) : placed;
  }
  const Result<> gathered = team.rank().leads() ? team.await_members() : Result<>();
  Result<> outcome = gathered ? work(team) : gathered;
  // A file of the team's that has gone is only a symptom.
  if (!outcome && (outcome.error().code == ENOENT || outcome.error().code == ESTALE)) {
    if (Result<> health = team.check_now(); !health) outcome = std::move(health);
  }
  return team.disband(std::move(outcome));
}

Result<bool> Team::poll(Duration limit, std::string_view reason,
                        const std::function<Result<bool>()>& is_over) const {
  const TimePoint start = std::chrono::steady_clock::now();
  while (!SPATE_TRY(is_over())) {
    const Duration waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    if (options_.is_interrupted()) return fail(EINTR, "interrupted");
    if (waited > tell_after && !reason.empty()) options_.tell(std::exchange(reason, {}));
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 8, 1ms, 200ms));
  }
  return true;
}

Result<> Team::take_lead() {
  const auto claim = [this]() -> Result<bool> {
    Result<std::optional<Presence>> claimed = folder_.claim();
    if (!claimed) return fail_about(options_.folder, claimed.error());
    if (*claimed) own_.emplace(**std::move(claimed));
    return own_.has_value();
  };
  const std::string reason =
      fmt::format("waiting to see whether the run that has {} is still alive", options_.folder);
  if (SPATE_TRY(poll(2 * lease, reason, claim))) return {};
  return fail(EBUSY, "another run is using {}", options_.folder);
}

Result<> Team::await_members() {
  if (rank().count == 1) return {};
  SPATE_TRY(folder_.post(call_message, call()));
  Result<> agreed;
  const auto admit = [&]() -> Result<bool> {
    SPATE_TRY(check());
    for (uint32_t next = watched_.size() + 1; next < rank().count; ++next) {
      const std::optional<std::string> purpose = SPATE_TRY(folder_.fetch(arrival_message(next)));
      if (!purpose) return false;
      if (*purpose != options_.purpose) {
        agreed =
            fail(EINVAL, "rank {} is to {}, but rank 0 to {}", next, *purpose, options_.purpose);
      }
      watched_.push_back(SPATE_TRY(folder_.member(next)));
    }
    return true;
  };
  if (!SPATE_TRY(poll(options_.patience, "waiting for the other ranks to start", admit))) {
    return fail(ETIMEDOUT,
                "rank {} of {} has not come in {:g} s; to run each by itself, give --ranks 1",
                watched_.size() + 1, rank().count, to_seconds(options_.patience));
  }
  SPATE_TRY(agreed);
  return folder_.post(start_message, "");
}

std::string Team::call() const { return fmt::format("{} of {}", rank().count, rank().launch); }

// Passes over a run of another launch, and one that this process is too late for.
Result<> Team::try_to_enrol() {
  if (folder_.run() == InodeId::none || SPATE_TRY(folder_.fetch(call_message)) != call() ||
      SPATE_TRY(folder_.fetch(failure_message))) {
    return {};
  }
  Presence leader = SPATE_TRY(folder_.leader());
  if (!SPATE_TRY(leader.is_taken_by_another())) return {};
  std::optional<Presence> own = SPATE_TRY(folder_.enrol(rank().index));
  if (!own) return {};
  SPATE_TRY(folder_.post(arrival_message(rank().index), options_.purpose));
  own_.emplace(*std::move(own));
  watched_.push_back(std::move(leader));
  return {};
}

Result<> Team::join() {
  std::optional<TimePoint> leaderless_since;
  const auto has_started = [&]() -> Result<bool> {
    if (own_ && SPATE_TRY(folder_.fetch(start_message))) return true;
    // Where launches cannot be told apart, that may have been the run of one that was killed.
    if (own_ && rank().launch.empty() && !SPATE_TRY(folder_.is_latest())) {
      own_.reset();
      watched_.clear();
      leaderless_since.reset();
    }
    if (!own_) {
      SPATE_TRY(folder_.follow());
      const Result<> tried = try_to_enrol();
      if (!tried && tried.error().code != ENOENT && tried.error().code != ESTALE) SPATE_TRY(tried);
      return false;
    }
    const Result<> health = look_for_failure();
    if (health) return false;
    if (health.error().code != ESRCH || !rank().launch.empty()) return fail(health.error());
    const TimePoint now = std::chrono::steady_clock::now();
    if (!leaderless_since) leaderless_since = now;
    if (now - *leaderless_since > lease) return fail(health.error());
    return false;
  };
  // The leader may first have to outwait an earlier one, and it knows better who is missing.
  if (SPATE_TRY(poll(options_.patience + 2 * lease, "", has_started))) return {};
  return fail(ETIMEDOUT,
              "rank {0} of {1} has found no place in {2}: rank 0 has not come, or there are two of "
              "rank {0}; to run each by itself, give --ranks 1",
              rank().index, rank().count, options_.folder);
}

Result<> Team::disband(Result<> outcome) {
  if (outcome && !rank().leads()) {
    const Result<std::string> ended = await(end_message);
    if (!ended) outcome = fail(ended.error());
  }
  Result<> told;
  if (!outcome && rank().count > 1) {
    const std::string_view cause = outcome.error().message;
    told = folder_.post(failure_message, fmt::format("rank {} failed: {}", rank().index, cause));
  }
  if (!rank().leads()) return outcome;
  // Each further call would wait out the same outage.
  const Result<> tidied = !told && told.error().code == EIO ? told : tidy_up(outcome.has_value());
  if (!tidied) {
    options_.tell(fail_about(options_.folder + " is left behind", tidied.error()).error().message);
  }
  return outcome;
}

Result<> Team::tidy_up(bool succeeded) {
  if (succeeded && rank().count > 1) SPATE_TRY(folder_.post(end_message, ""));
  const Result<bool> waited =
      poll(succeeded ? 2 * lease : time_to_hear_failure, "", [this]() -> Result<bool> {
        while (!watched_.empty() && !SPATE_TRY(watched_.back().is_taken_by_another())) {
          watched_.pop_back();
        }
        return watched_.empty();
      });
  if (!waited && waited.error().code != EINTR) return fail(waited.error());
  if (!own_ || !SPATE_TRY(own_->keep()) || !SPATE_TRY(folder_.is_latest())) return {};
  return folder_.remove();
}

Result<> Team::check() {
  if (options_.is_interrupted()) return fail(EINTR, "interrupted");
  const std::lock_guard lock(check_mutex_);
  if (health_ && std::chrono::steady_clock::now() >= next_check_) {
    health_ = look_for_failure();
    next_check_ = std::chrono::steady_clock::now() + team_check_interval;
  }
  return health_;
}

Result<> Team::check_now() {
  {
    const std::lock_guard lock(check_mutex_);
    next_check_ = {};
  }
  return check();
}

// ESRCH if nobody has said why. A rank that fails does so before it lets go of its lock.
Result<> Team::look_for_failure() {
  if (!own_) return {};
  const bool is_kept = SPATE_TRY(own_->keep());
  std::optional<size_t> gone;
  for (size_t i = 0; i < std::min(watched_.size(), max_watched_per_check) && !gone; ++i) {
    next_watched_ = (next_watched_ + 1) % watched_.size();
    if (SPATE_TRY(watched_[next_watched_].is_taken_by_another())) continue;
    gone = rank().leads() ? next_watched_ + 1 : 0;
  }
  if (const auto cause = SPATE_TRY(folder_.fetch(failure_message)))
    return fail({ECANCELED, *cause});
  if (!is_kept || !SPATE_TRY(folder_.is_latest())) {
    return fail(ESRCH, "{} has been removed, or another run has taken it over", options_.folder);
  }
  if (gone) return fail(ESRCH, "rank {} has stopped", *gone);
  return {};
}

Result<std::string> Team::await(const std::string& name) {
  std::optional<std::string> message;
  SPATE_TRY(poll(Duration::max(), "", [&]() -> Result<bool> {
    message = SPATE_TRY(folder_.fetch(name));
    if (!message) SPATE_TRY(check());
    return message.has_value();
  }));
  return std::move(message).value_or("");
}

Result<> Team::gather(std::string_view message,
                      const std::function<Result<>(std::string_view)>& take) {
  ++step_;
  if (!rank().leads()) return folder_.post(step_message(step_, rank().index), message);
  SPATE_TRY(take(message));
  for (uint32_t other = 1; other < rank().count; ++other) {
    SPATE_TRY(take(SPATE_TRY(await(step_message(step_, other)))));
  }
  return {};
}

Result<std::string> Team::broadcast(std::string_view message) {
  ++step_;
  if (!rank().leads()) return await(step_message(step_, 0));
  if (rank().count > 1) SPATE_TRY(folder_.post(step_message(step_, 0), message));
  return std::string(message);
}

Result<> Team::barrier() {
  SPATE_TRY(gather("", [](auto) { return Result<>(); }));
  SPATE_TRY(broadcast(""));
  return {};
}

}  // namespace spate::client
