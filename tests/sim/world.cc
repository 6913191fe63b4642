#include "sim/world.h"

#include <cstdio>

namespace spate::sim {
namespace {

// In 1,024ths. The fastest clock gains 15% on the slowest.
constexpr int64_t slowest_rate = 953;
constexpr int64_t fastest_rate = 1096;

// The extremes are what tests a lease, so they are the most likely.
int64_t draw_rate(World& world) {
  const auto any = slowest_rate + static_cast<int64_t>(world.below(fastest_rate - slowest_rate));
  return world.one_of({slowest_rate, fastest_rate, any});
}

}  // namespace

void World::after(Duration delay, Task task, Process* process) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = {std::move(task), process, process != nullptr ? process->life_ : 0};
  events_.push({now_ + delay, next_order_++, slot});
}

void World::run_for(Duration duration) {
  const Duration end = now_ + duration;
  while (!events_.empty() && events_.top().time <= end) {
    const Event event = events_.top();
    events_.pop();
    now_ = event.time;
    note(now_.count() + event.order);
    auto [task, process, life] = std::move(slots_[event.slot]);
    free_slots_.push_back(event.slot);
    if (process != nullptr && process->life_ != life) continue;
    if (process != nullptr && process->paused_) {
      process->waiting_.push_back(std::move(task));
    } else {
      task();
    }
  }
  now_ = end;
}

bool World::run_until(const std::function<bool()>& is_done, Duration step, Duration limit) {
  const Duration end = now_ + limit;
  while (!is_done()) {
    if (now_ >= end) return false;
    run_for(step);
  }
  return true;
}

void World::count(std::string_view probe, uint64_t times) {
  auto found = probes_.find(probe);
  if (found == probes_.end()) found = probes_.emplace(probe, 0).first;
  found->second += times;
}

void World::print(std::string_view line) const {
  fmt::print(stderr, "{:11.6f} {}\n", to_seconds(now_), line);
}

Process::Process(World& world, std::string name)
    : world_(world),
      name_(std::move(name)),
      rate_(draw_rate(world)),
      boot_offset_(world.between(1s, 1000h)) {}

void Process::post_after(Duration delay, Task task) {
  // Rounded up, so that by the process's own clock no timer is early.
  const Duration true_delay = delay <= 0s ? 0s : (delay + 1ns) * true_rate / rate_ + 1ns;
  world_.after(true_delay, std::move(task), this);
}

void Process::resume() {
  paused_ = false;
  for (Task& task : std::exchange(waiting_, {})) post(std::move(task));
}

void Process::crash() {
  ++life_;
  paused_ = false;
  waiting_.clear();
}

}  // namespace spate::sim
