#include "client/sealed_holds.h"

#include <algorithm>

namespace spate::client {
namespace {

static_assert(SealHolds::max_trees <= wire::max_held_seals);

// After a FindSeal that gained nothing. It doubles each time.
constexpr Duration first_find_pause = 250ms;
constexpr Duration max_find_pause = 16s;
// A route in use is confirmed so long before it runs out, so that no call need wait.
constexpr Duration route_margin = 100ms;

bool names_seal(std::span<const uint64_t> seals, SealId seal) {
  return std::ranges::find(seals, raw(seal)) != seals.end();
}

}  // namespace

SealHolds::Hold* SealHolds::in_use(SealId seal) {
  return is_held(seal) ? &holds_.at(seal) : nullptr;
}

bool SealHolds::is_held(SealId seal) const {
  const auto found = holds_.find(seal);
  return found != holds_.end() && !found->second.rest_until;
}

bool SealHolds::is_idle() const {
  return holds_.empty() &&
         std::ranges::none_of(finds_, [](const auto& find) { return find.second.is_under_way; });
}

SealHolds::Plan SealHolds::plan(const Call& call, Duration now) {
  Plan plan{.seal = call.location.seal, .from = call.location.at};
  Duration confirmed_at = Duration::max();
  if (!is_held(plan.seal) || call.location.path.starts_with('/')) {
    const auto [route, known_bytes] = routes_.match(call.caller, call.location);
    if (route == nullptr) {
      plan = plan_without_route(call, now);
      if (plan.seal == SealId::none) return plan;
    } else if (!call.follow && known_bytes > 0 && known_bytes == call.location.path.size()) {
      return {};  // The last of the route's names may be a symlink.
    } else {
      plan = {.seal = route->seal, .from = route->entry, .known_bytes = known_bytes};
      confirmed_at = route->confirmed_at;
    }
  }
  Hold& hold = holds_.at(plan.seal);
  hold.used_at = now;
  const bool may_answer =
      now < hold.safe_until &&
      confirmed_at >= std::max(call.began_at - route_lifetime, call.paths_changed_at);
  // The renewal under way may be enough. If it is not, the next plan will wish for another.
  if (!renewal_sent_at_ && (!may_answer || confirmed_at < now - route_lifetime + route_margin)) {
    wish_to_renew(now);
  }
  if (may_answer) return plan;

  // Counting from the start of the silence, a run of calls waits once and not each.
  const Duration until = std::min(call.began_at, unanswered_since_.value_or(now)) + patience_;
  return now < until ? Plan{.wait_until = until} : Plan();
}

SealHolds::Plan SealHolds::plan_without_route(const Call& call, Duration now) const {
  for (const auto& [key, find] : finds_) {
    const Duration until = std::min(call.began_at, find.sent_at) + patience_;
    const bool may_help = start_of(find.location) == start_of(call.location) ||
                          names_seal(find.seals, call.location.seal);
    if (find.is_under_way && may_help && now < until) return {.wait_until = until};
  }
  if (call.location.seal == SealId::none || call.location.path.starts_with('/')) return {};
  // Of nested trees only the outermost is taken up. A manifest that lacks `at` gives no answer.
  for (const auto& [seal, hold] : holds_) {
    if (!hold.rest_until && hold.found_from.contains(raw(call.location.seal))) {
      return {.seal = seal, .from = call.location.at};
    }
  }
  return {};
}

Duration SealHolds::lend(SealId seal, Duration wanted, Duration now) {
  Hold* hold = in_use(seal);
  if (hold == nullptr || now >= hold->safe_until) return 0s;
  const Duration loan = std::min({wanted, max_loan, hold->safe_until - now});
  hold->used_at = now;
  hold->lent_until = std::max(hold->lent_until, now + loan);
  return loan;
}

void SealHolds::give_up(SealId seal, Duration rest, Duration now) {
  if (Hold* hold = in_use(seal)) hold->rest_until = now + rest;
  routes_.forget(seal);
}

bool SealHolds::begin_find(const wire::CallerT& caller, const Location& location,
                           std::span<const uint64_t> seals, Duration now) {
  // The servers were asked for some other reason than the lack of a tree or a route.
  if (routes_.match(caller, location).route != nullptr) return false;
  if (is_held(location.seal) && !location.path.starts_with('/')) return false;
  const auto is_known = [&](uint64_t seal) { return holds_.contains(SealId{seal}); };
  const auto is_resting = [&](uint64_t seal) { return is_known(seal) && !is_held(SealId{seal}); };
  if (std::ranges::all_of(seals, is_resting)) return false;
  if (std::ranges::any_of(seals, is_known) ? location.path.empty() : holds_.size() == max_trees) {
    return false;
  }
  if (finds_.size() == max_trees && !finds_.contains(seals.front())) return false;

  Find& find = finds_[seals.front()];
  if (find.is_under_way || now < find.not_before) return false;
  find.caller = caller;
  find.location = location;
  find.seals.assign(seals.begin(), seals.end());
  find.sent_at = now;
  find.is_under_way = true;
  return true;
}

void SealHolds::end_find(std::span<const uint64_t> seals, const wire::FindSealReplyT& reply,
                         Duration now) {
  Find& find = finds_.at(seals.front());
  bool gained = false;
  if (reply.seal != SealId::none && holds_.size() < max_trees && !holds_.contains(reply.seal)) {
    holds_[reply.seal].used_at = now;
    wish_to_renew(now);
    gained = true;
  }
  if (Hold* hold = in_use(reply.seal)) {
    if (hold->found_from.size() >= max_trees) hold->found_from.clear();
    hold->found_from.insert(seals.begin(), seals.end());
    gained |= routes_.learn(find.caller, find.location, reply, find.sent_at, now);
  }
  if (gained) {
    finds_.erase(seals.front());
    return;
  }
  find.is_under_way = false;
  find.pause = std::clamp(2 * find.pause, first_find_pause, max_find_pause);
  find.not_before = now + find.pause;
}

void SealHolds::wish_to_renew(Duration now) {
  if (wish_ == Wish::none) wish_ = Wish::made;
  if (!unanswered_since_) unanswered_since_ = now;
}

bool SealHolds::take_wish_to_renew() {
  // Servers that are failing get only the routine renewals.
  if (wish_ != Wish::made || renewal_sent_at_ || last_renewal_failed_) return false;
  wish_ = Wish::passed_on;
  return true;
}

std::vector<uint64_t> SealHolds::begin_renewal(Duration now) {
  wish_ = Wish::none;
  renewal_sent_at_ = now;
  if (!unanswered_since_) unanswered_since_ = now;

  std::vector<uint64_t> listed;
  for (auto& [seal, hold] : holds_) {
    if (now >= hold.used_at + idle_lifetime) give_up(seal, 0s, now);
    hold.is_listed = !hold.rest_until || now < hold.lent_until;
    if (hold.is_listed) listed.push_back(raw(seal));
  }
  std::erase_if(holds_, [&](const auto& hold) {
    return !hold.second.is_listed && now >= *hold.second.rest_until;
  });
  std::erase_if(finds_, [&](const auto& find) {
    return !find.second.is_under_way && now >= find.second.not_before + max_find_pause;
  });
  return listed;
}

void SealHolds::end_renewal(const Result<wire::LeaseReplyT>& reply, Duration safe_until,
                            Duration now) {
  const Duration sent_at = *std::exchange(renewal_sent_at_, std::nullopt);
  last_renewal_failed_ = !reply;
  if (!reply) return;
  unanswered_since_.reset();
  for (auto& [seal, hold] : holds_) {
    if (!hold.is_listed) continue;
    if (names_seal(reply->revoked_seals, seal)) {
      give_up(seal, 0s, now);
    } else {
      hold.safe_until = safe_until;
    }
  }
  routes_.confirm(reply->route_generation, sent_at);
}

std::optional<Duration> SealHolds::next_release() const {
  std::optional<Duration> next;
  for (const auto& [seal, hold] : holds_) {
    if (!hold.is_listed || !hold.rest_until) continue;
    next = std::min(next.value_or(Duration::max()), hold.lent_until);
  }
  return next;
}

}  // namespace spate::client
