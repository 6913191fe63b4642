#include "sim/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "base/random.h"

namespace spate::sim {
namespace {

using Kind = Operation::Kind;

constexpr size_t max_search_states = 3'000'000;

struct ChunkModel {
  Cells cells{};
  uint64_t epoch = 0;

  uint64_t hash() const {
    uint64_t hash = epoch;
    for (const Cell cell : cells) hash = mix64(hash * 31 + cell + 1);
    return hash;
  }
};

// Nothing if the operation cannot happen in that state.
std::optional<ChunkModel> apply(ChunkModel state, const Operation& operation) {
  const auto first = state.cells.begin() + operation.first;
  const auto limit = state.cells.begin() + operation.limit;
  switch (operation.kind) {
    case Kind::read:
      if (!std::equal(first, limit, operation.seen.begin() + operation.first)) return std::nullopt;
      break;
    case Kind::write:
      if (operation.epoch < state.epoch) return std::nullopt;
      std::replace(state.cells.begin(), first, absent_cell, zero_cell);
      std::fill(first, limit, operation.written);
      break;
    case Kind::cut:
      std::fill(first, state.cells.end(), absent_cell);
      state.epoch = std::max(state.epoch, operation.epoch);
      break;
  }
  return state;
}

// Wing and Gong's depth-first search, with Lowe's memory of dead ends. That memory holds hashes, so
// a collision could reject a good history, but never accept a bad one.
class Search {
 public:
  // Both in order of beginning.
  Search(std::vector<Operation> ended, std::vector<Operation> unended)
      : ended_(std::move(ended)), unended_(std::move(unended)), placed_(ended_.size()) {}

  Result<> run() {
    if (extend({}, 0, 0)) return {};
    if (visited_.size() >= max_search_states) {
      return fail(ETIMEDOUT, "the search for an order gave up at {}", describe(ended_[furthest_]));
    }
    return fail(EILSEQ, "no order of operations gets past {}", describe(ended_[furthest_]));
  }

 private:
  // `oldest` is at or before the first operation not placed, and `placed_hash` names those placed.
  bool extend(const ChunkModel& state, size_t oldest, uint64_t placed_hash) {
    while (oldest < ended_.size() && placed_[oldest]) ++oldest;
    if (oldest == ended_.size()) return true;
    furthest_ = std::max(furthest_, oldest);
    if (visited_.size() >= max_search_states) return false;
    if (!visited_.insert(placed_hash ^ state.hash()).second) return false;

    // Whatever comes next began before any of the rest ended.
    std::vector<size_t> candidates;
    uint64_t horizon = Operation::never;
    for (size_t i = oldest; i < ended_.size() && ended_[i].begin < horizon; ++i) {
      if (placed_[i]) continue;
      if (ended_[i].kind == Kind::write && ended_[i].epoch < state.epoch) return false;
      candidates.push_back(i);
      horizon = std::min(horizon, ended_[i].end);
    }
    const auto place = [&](size_t i, const ChunkModel& next) {
      placed_[i] = true;
      const bool found = extend(next, oldest, placed_hash ^ mix64(i + 1));
      placed_[i] = false;
      return found;
    };

    // A read changes nothing, so if it fits here, no later place is better.
    for (const size_t i : candidates) {
      if (ended_[i].kind == Kind::read && apply(state, ended_[i])) return place(i, state);
    }
    std::ranges::sort(candidates, {}, [&](size_t i) { return ended_[i].end; });
    for (const size_t i : candidates) {
      const std::optional<ChunkModel> next = apply(state, ended_[i]);
      if (next && place(i, *next)) return true;
    }

    // No read saw an unended write, so all that it can explain is a hole that it left before it.
    for (size_t i = 0; i < unended_.size() && unended_[i].begin < horizon; ++i) {
      const Operation& change = unended_[i];
      const bool leaves_hole = change.first > 0 && state.cells[change.first - 1] == absent_cell;
      if (used_.contains(i) || (change.kind == Kind::write && !leaves_hole)) continue;
      const std::optional<ChunkModel> next = apply(state, change);
      if (!next) continue;
      used_.insert(i);
      const bool found = extend(*next, oldest, placed_hash ^ mix64(~i));
      used_.erase(i);
      if (found) return true;
    }
    return false;
  }

  const std::vector<Operation> ended_;
  const std::vector<Operation> unended_;
  std::vector<bool> placed_;
  std::unordered_set<size_t> used_;
  std::unordered_set<uint64_t> visited_;
  size_t furthest_ = 0;
};

// A write that a read saw had taken effect by the end of that read, whatever its client was told.
Result<> end_seen_writes(std::vector<Operation>& history) {
  std::unordered_map<Cell, Operation*> writes;
  for (Operation& operation : history) {
    if (operation.kind == Kind::write) writes[operation.written] = &operation;
  }
  for (const Operation& read : history) {
    if (read.kind != Kind::read) continue;
    for (uint32_t cell = read.first; cell < read.limit; ++cell) {
      if (read.seen[cell] < first_write) continue;
      const auto write = writes.find(read.seen[cell]);
      if (write == writes.end() || write->second->begin > read.end) {
        return fail(EILSEQ, "{} saw a write that had not begun", describe(read));
      }
      write->second->end = std::min(write->second->end, read.end);
    }
  }
  return {};
}

}  // namespace

std::string describe(const Operation& operation) {
  const std::string when =
      fmt::format("({}-{})", operation.begin,
                  operation.end == Operation::never ? "" : fmt::to_string(operation.end));
  if (operation.kind == Kind::cut) {
    return fmt::format("cut {} from cell {} in epoch {}", when, operation.first, operation.epoch);
  }
  if (operation.kind == Kind::write) {
    return fmt::format("write {} of #{} to cells [{}, {}) in epoch {}", when, operation.written,
                       operation.first, operation.limit, operation.epoch);
  }
  const auto seen = std::span(operation.seen).first(operation.limit).subspan(operation.first);
  return fmt::format("read {} of {} from cell {}", when, fmt::join(seen, " "), operation.first);
}

Result<> check_linearizable(std::vector<Operation> history) {
  std::erase_if(history, [](const Operation& operation) {
    return operation.kind == Kind::read && operation.end == Operation::never;
  });
  std::ranges::sort(history, {}, &Operation::begin);
  SPATE_TRY(end_seen_writes(history));
  std::vector<Operation> ended;
  std::vector<Operation> unended;
  for (const Operation& operation : history) {
    (operation.end == Operation::never ? unended : ended).push_back(operation);
  }
  return Search(std::move(ended), std::move(unended)).run();
}

}  // namespace spate::sim
