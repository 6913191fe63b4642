// What clients saw of one chunk, and the search for an order that explains it.
//
// Operations begin and end at the borders of a few cells, so a chunk's state is just which write
// each cell came from.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"

namespace spate::sim {

inline constexpr uint32_t cells_per_chunk = 8;

// The number of the write that filled a cell, or one of these.
using Cell = uint32_t;
inline constexpr Cell absent_cell = 0;  // Past the end of the chunk.
inline constexpr Cell zero_cell = 1;    // In a hole.
inline constexpr Cell first_write = 2;
using Cells = std::array<Cell, cells_per_chunk>;

struct Operation {
  enum class Kind { write, punch, cut, read, map };
  static constexpr uint64_t never = UINT64_MAX;

  Kind kind{};
  // Moments, in any unit. A change that never ends may take effect at any later time, or not at
  // all; and unless a read saw its bytes, more than once.
  uint64_t begin = 0;
  uint64_t end = never;
  // The cells from `first` up to `limit`. A cut drops all from `first` on.
  uint32_t first = 0;
  uint32_t limit = 0;
  // A write or a punch cannot take effect after a cut of a higher epoch.
  uint64_t epoch = 0;
  Cell written = absent_cell;
  // For a map: `zero_cell` where it showed a hole in any part of the cell.
  Cells seen{};

  bool only_looks() const { return kind == Kind::read || kind == Kind::map; }
};

std::string describe(const Operation& operation);

// Fails unless some order of the operations respects their times and gives each read what it saw.
// It also fails if the search takes too long, so success is always a proof.
Result<> check_linearizable(std::vector<Operation> history);

}  // namespace spate::sim
