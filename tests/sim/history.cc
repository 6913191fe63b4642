#include "sim/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "base/random.h"

namespace spate::sim {
namespace {

using Kind = Operation::Kind;

constexpr size_t max_search_states = 3'000'000;
// Stands for every write that no read saw, so that states which differ only in those are one.
constexpr Cell unseen_cell = UINT32_MAX;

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
    case Kind::map:
      for (uint32_t cell = 0; cell < cells_per_chunk; ++cell) {
        if (operation.seen[cell] == zero_cell && state.cells[cell] >= first_write)
          return std::nullopt;
      }
      break;
    case Kind::punch:
      if (operation.epoch < state.epoch) return std::nullopt;
      std::fill(first, limit,
                limit == state.cells.end() || *limit == absent_cell ? absent_cell : zero_cell);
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

// A punch that leaves only zeros empties the chunk, unless some of them still lie in a block.
std::vector<ChunkModel> outcomes_of(const ChunkModel& state, const Operation& operation) {
  const std::optional<ChunkModel> next = apply(state, operation);
  if (!next) return {};
  if (operation.kind != Kind::punch || std::ranges::max(next->cells) != zero_cell) return {*next};
  return {{.epoch = next->epoch}, *next};
}

// Wing and Gong's depth-first search, with Lowe's memory of dead ends. That memory holds hashes, so
// a collision could reject a good history, but never accept a bad one.
class Search {
 public:
  // Both in order of beginning.
  Search(std::vector<Operation> ended, std::vector<Operation> unended)
      : ended_(std::move(ended)), unended_(std::move(unended)), placed_(ended_.size()) {
    for (size_t i = 0; i < ended_.size(); ++i) {
      if (ended_[i].kind != Kind::read) continue;
      for (uint32_t cell = ended_[i].first; cell < ended_[i].limit; ++cell) {
        if (ended_[i].seen[cell] >= first_write)
          readers_[{ended_[i].seen[cell], cell}].push_back(i);
      }
    }
    for (Operation& change : unended_) change.written = unseen_cell;
  }

  Result<> run() {
    if (extend({}, 0, 0)) return {};
    if (visited_.size() >= max_search_states) {
      return fail(ETIMEDOUT, "the search for an order gave up at {}", describe(ended_[furthest_]));
    }
    return fail(EILSEQ, "no order of operations gets past {}", describe(ended_[furthest_]));
  }

 private:
  // What a write left in a cell never comes back, so all who saw it must have been placed.
  bool strands_a_read(const ChunkModel& state, const ChunkModel& next) const {
    for (uint32_t cell = 0; cell < cells_per_chunk; ++cell) {
      if (state.cells[cell] == next.cells[cell]) continue;
      const auto readers = readers_.find({state.cells[cell], cell});
      if (readers == readers_.end()) continue;
      if (std::ranges::any_of(readers->second, [this](size_t i) { return !placed_[i]; }))
        return true;
    }
    return false;
  }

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
      const bool can_be_fenced = ended_[i].kind == Kind::write || ended_[i].kind == Kind::punch;
      if (can_be_fenced && ended_[i].epoch < state.epoch) return false;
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
      if (ended_[i].only_looks() && apply(state, ended_[i])) return place(i, state);
    }
    std::ranges::sort(candidates, {}, [&](size_t i) { return ended_[i].end; });
    for (const size_t i : candidates) {
      for (const ChunkModel& next : outcomes_of(state, ended_[i])) {
        if (!strands_a_read(state, next) && place(i, next)) return true;
      }
    }

    // No read saw an unended write, so all that it can explain is the length that it gave. To
    // track which unended changes are spent would make the search exponential in their number.
    for (size_t i = 0; i < unended_.size() && unended_[i].begin < horizon; ++i) {
      const Operation& change = unended_[i];
      const bool lengthens = state.cells[change.limit - 1] == absent_cell;
      if (change.kind == Kind::write && !lengthens) continue;
      for (const ChunkModel& next : outcomes_of(state, change)) {
        if (!strands_a_read(state, next) && extend(next, oldest, placed_hash)) return true;
      }
    }
    return false;
  }

  const std::vector<Operation> ended_;
  std::vector<Operation> unended_;
  std::vector<bool> placed_;
  // The reads that saw each write in each cell.
  std::map<std::pair<Cell, uint32_t>, std::vector<size_t>> readers_;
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
  if (operation.kind == Kind::punch) {
    return fmt::format("punch {} of cells [{}, {}) in epoch {}", when, operation.first,
                       operation.limit, operation.epoch);
  }
  if (operation.kind == Kind::map) {
    return fmt::format("map {} with holes at {}", when, fmt::join(operation.seen, " "));
  }
  const auto seen = std::span(operation.seen).first(operation.limit).subspan(operation.first);
  return fmt::format("read {} of {} from cell {}", when, fmt::join(seen, " "), operation.first);
}

Result<> check_linearizable(std::vector<Operation> history) {
  std::erase_if(history, [](const Operation& operation) {
    return operation.only_looks() && operation.end == Operation::never;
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
