// Turns a history's cells into bytes, and back. Every write's bytes are its own, in every position.
#pragma once

#include <optional>
#include <string>

#include "sim/history.h"
#include "sim/world.h"

namespace spate::sim {

class Contents {
 public:
  // Draws the cells' borders, most of them unaligned.
  explicit Contents(World& world);

  // Where a cell begins, or for `cells_per_chunk`, where the last one ends.
  uint32_t offset_of(uint32_t cell) const { return borders_[cell]; }

  std::string bytes_of(Cell write, uint32_t first, uint32_t limit) const;
  // `bytes` begin at cell `first`. Nothing if no sequence of writes and cuts could leave them.
  std::optional<Cells> cells_of(std::string_view bytes, uint32_t first) const;

 private:
  std::array<uint32_t, cells_per_chunk + 1> borders_{};
};

}  // namespace spate::sim
