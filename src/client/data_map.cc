#include "client/data_map.h"

#include <algorithm>
#include <cerrno>

namespace spate::client {
namespace {

// Chunks of each chain. A window starts small, for a single seek, and doubles while a walk goes on.
constexpr uint32_t first_window_chunks = 4;
// Of all the chains together.
constexpr uint32_t max_window_chunks = 4096;

}  // namespace

DataMap::DataMap(Stripe stripe, uint64_t end, Ask ask)
    : stripe_(stripe), end_(end), ask_(std::move(ask)) {}

Result<std::optional<DataMap::Range>> DataMap::next_data(uint64_t offset) {
  for (; offset < end_; offset = window_.end) {
    if (const std::optional<Range> data = SPATE_TRY(look(offset))) return data;
  }
  return std::nullopt;
}

Result<uint64_t> DataMap::next_hole(uint64_t offset) {
  while (offset < end_) {
    const std::optional<Range> data = SPATE_TRY(look(offset));
    if (!data || data->offset > offset) break;
    offset = data->end;
  }
  return offset;
}

Result<std::optional<DataMap::Range>> DataMap::look(uint64_t offset) {
  if (offset < window_.offset || offset >= window_.end) SPATE_TRY(move_window(offset));
  const auto data = std::ranges::upper_bound(data_, offset, {}, &Range::end);
  if (data == data_.end()) return std::nullopt;
  return Range{std::max(data->offset, offset), data->end};
}

// The window ends where the first of the chains' pages does.
Result<> DataMap::move_window(uint64_t offset) {
  const uint64_t chunk_bytes = stripe_.chunk_bytes;
  const uint64_t first = offset / chunk_bytes;
  const uint64_t last = (end_ - 1) / chunk_bytes;
  const uint32_t wanted = offset == window_.end ? 2 * window_chunks_ : 0;
  window_chunks_ = std::max(first_window_chunks,
                            std::min(wanted, max_window_chunks / std::max(stripe_.reach, 1U)));
  std::vector<Question> questions;
  for (uint64_t index = first; index <= last && index < first + stripe_.width; ++index) {
    const auto position = static_cast<uint32_t>(index % stripe_.width);
    if (position >= stripe_.reach) continue;
    questions.push_back(
        {position, static_cast<ChunkIndex>(index), static_cast<ChunkIndex>(last), window_chunks_});
  }
  const std::vector<wire::MapReplyT> pages = SPATE_TRY(ask_(questions));

  Range window{first * chunk_bytes, end_};
  for (const wire::MapReplyT& page : pages) {
    if (raw(page.next) <= first) return fail(EIO, "a storage node's map makes no progress");
    window.end = std::min(window.end, raw(page.next) * chunk_bytes);
  }
  window_ = window;
  data_.clear();
  for (const wire::MapReplyT& page : pages) {
    for (const wire::MappedData& data : page.data) {
      const uint64_t start = raw(data.index()) * chunk_bytes;
      const uint64_t end =
          std::min<uint64_t>(round_up(data.bytes().end(), block_bytes), chunk_bytes);
      const Range range{start + data.bytes().offset(), std::min(start + end, window.end)};
      if (range.offset < range.end) data_.push_back(range);
    }
  }
  std::ranges::sort(data_, {}, &Range::end);
  return {};
}

}  // namespace spate::client
