#include "chunk/reader.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "io/fan_in.h"

namespace spate::chunk {
namespace {

// A range of a version, and the whole blocks around it.
struct Window {
  wire::ChunkKey key;
  uint32_t offset;
  uint32_t end;
  uint32_t version_length;
  ChunkBytes blocks;

  Result<ChunkBytes> finish() {
    const uint32_t start = offset / block_bytes * block_bytes;
    blocks.data =
        blocks.data.slice(0, std::min<size_t>(blocks.data.size(), version_length - start));
    return narrow(key, blocks, start, offset, end);
  }

  // Fills in the blocks at the positions [from, to) of the chunk.
  void fill_hole(uint32_t from, uint32_t to) {
    for (uint32_t position = from; position < to; ++position) {
      const size_t block = position - offset / block_bytes;
      std::memset(blocks.data.data() + block * block_bytes, 0, block_bytes);
      blocks.checksums[block] =
          block_checksum(wire::checksum_salt(key), position * block_bytes, {});
    }
  }
};

}  // namespace

Result<ChunkBytes> narrow(const wire::ChunkKey& key, const ChunkBytes& blocks, uint32_t start,
                          uint32_t offset, uint32_t end) {
  const auto blocks_end = static_cast<uint32_t>(start + blocks.data.size());
  end = std::min(end, blocks_end);
  if (offset >= end) return ChunkBytes{};
  const auto bytes = [&](uint32_t from, uint32_t to) {
    return blocks.data.span().subspan(from - start, to - from);
  };
  const auto stored =
      std::span(blocks.checksums)
          .subspan((offset - start) / block_bytes, blocks_touched(offset, end - offset));
  ChunkBytes part{blocks.data.slice(offset - start, end - offset), {stored.begin(), stored.end()}};

  const ChecksumSalt salt = wire::checksum_salt(key);
  for (size_t edge = 0; edge < stored.size(); edge = std::max(edge + 1, stored.size() - 1)) {
    const auto block_start = static_cast<uint32_t>((offset / block_bytes + edge) * block_bytes);
    const uint32_t block_end = std::min(blocks_end, block_start + block_bytes);
    const uint32_t from = std::max(offset, block_start);
    const uint32_t to = std::min(end, block_end);
    if (from == block_start && to == block_end) continue;
    if (block_checksum(salt, block_start, bytes(block_start, block_end)) != stored[edge]) {
      return fail(EBADMSG, "{}: block {} fails its checksum", wire::describe(key),
                  block_start / block_bytes);
    }
    part.checksums[edge] = block_checksum(salt, from, bytes(from, to));
  }
  return part;
}

void Reader::read(const wire::ChunkKey& key, const Record& record, uint32_t offset, uint32_t length,
                  Callback<ChunkBytes> done) {
  const uint32_t version_length = record.header->length;
  if (offset >= version_length || length == 0) {
    return scheduler_.post([done = std::move(done)]() mutable { done(ChunkBytes{}); });
  }
  length = std::min(length, version_length - offset);
  const uint32_t first = offset / block_bytes;
  const auto end = static_cast<uint32_t>(first + blocks_touched(offset, length));

  auto owner = std::make_unique<Window>(Window{key, offset, offset + length, version_length, {}});
  Window& window = *owner;
  window.blocks.data = Buffer::allocate_pages((end - first) * block_bytes);
  window.blocks.checksums.assign(record.checksums.begin() + first, record.checksums.begin() + end);
  io::FanIn all(scheduler_, [this, generation = space_.begin_read(), owner = std::move(owner),
                             done = std::move(done)](Result<> filled) mutable {
    space_.end_read(generation);
    done(filled ? owner->finish() : fail_about(wire::describe(owner->key), filled.error()));
  });

  auto extent = std::ranges::partition_point(
      record.extents, [&](const wire::Extent& e) { return e.position() + e.count() <= first; });
  uint32_t position = first;
  for (; extent != record.extents.end() && extent->position() < end; ++extent) {
    const uint32_t from = std::max(position, extent->position());
    window.fill_hole(position, from);
    position = std::min(end, extent->position() + extent->count());
    overlay_.read(
        (extent->disk_block() + from - extent->position()) * block_bytes,
        window.blocks.data.slice((from - first) * block_bytes, (position - from) * block_bytes),
        all.branch());
  }
  window.fill_hole(position, end);
}

}  // namespace spate::chunk
