// Finds the data and the holes of a file, by merging what its chains say of their chunks. It holds
// one window of the file at a time, so its work follows the data that it passes, not the holes.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/result.h"
#include "wire/storage.h"

namespace spate::client {

class DataMap {
 public:
  struct Range {
    uint64_t offset = 0;
    uint64_t end = 0;
  };

  // As wire::MapRequest, for the chain at `stripe_position`.
  struct Question {
    uint32_t stripe_position = 0;
    ChunkIndex first{};
    ChunkIndex last{};
    uint32_t limit = 0;
  };
  // Blocks, and gives a reply for each question.
  using Ask = std::function<Result<std::vector<wire::MapReplyT>>(const std::vector<Question>&)>;

  struct Stripe {
    uint32_t chunk_bytes = 0;
    uint32_t width = 0;
    uint32_t reach = 0;  // The chains beyond it hold nothing.
  };

  // Everything from `end` on counts as a hole. Requires that a file can be that long.
  DataMap(Stripe stripe, uint64_t end, Ask ask);

  // The first data at or after `offset`, as far as it lies in one chunk without a hole.
  Result<std::optional<Range>> next_data(uint64_t offset);
  // The first byte at or after `offset` that lies in a hole.
  Result<uint64_t> next_hole(uint64_t offset);

 private:
  // The first data in the window that ends after `offset`, once the window holds `offset`.
  Result<std::optional<Range>> look(uint64_t offset);
  Result<> move_window(uint64_t offset);

  Stripe stripe_;
  uint64_t end_;
  Ask ask_;
  Range window_;
  uint32_t window_chunks_ = 0;
  std::vector<Range> data_;
};

}  // namespace spate::client
