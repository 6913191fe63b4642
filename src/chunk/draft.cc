#include "chunk/draft.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>

namespace spate::chunk {
namespace {

Result<> check_holes(const Mutation& mutation) {
  const uint32_t length = mutation.header.length;
  uint32_t last_end = 0;
  for (const wire::ByteRange& range : mutation.holes) {
    if (range.offset() < last_end || range.offset() >= range.end() || range.end() > length) {
      return fail(EINVAL, "a hole from {} to {} is out of place", range.offset(), range.end());
    }
    const bool is_whole = range.offset() % block_bytes == 0 &&
                          (range.end() % block_bytes == 0 || range.end() == length);
    if (!is_whole && !mutation.data.empty()) {
      return fail(EINVAL, "a hole from {} to {} splits a block of data", range.offset(),
                  range.end());
    }
    last_end = range.end();
  }
  return {};
}

}  // namespace

Result<> Draft::check(const Mutation& mutation, const Record* base) {
  const wire::ChunkHeaderT& header = mutation.header;
  const size_t size = mutation.data.size();
  if (header.length > wire::max_chunk_bytes) {
    return fail(EINVAL, "a length of {} is over the limit of {}", header.length,
                wire::max_chunk_bytes);
  }
  const uint32_t keepable = std::min(header.length, base != nullptr ? base->header->length : 0);
  if (mutation.keep_bytes > keepable) {
    return fail(EINVAL, "cannot keep {} bytes of {}", mutation.keep_bytes, keepable);
  }
  if (size > 0 && mutation.offset + size > header.length) {
    return fail(EINVAL, "{} bytes at {} go past the length of {}", size, mutation.offset,
                header.length);
  }
  if (mutation.checksums.size() != blocks_touched(mutation.offset, size)) {
    return fail(EINVAL, "{} checksums do not fit {} bytes at {}", mutation.checksums.size(), size,
                mutation.offset);
  }
  if (header.expires_s < 0 || (header.expires_s > 0 && header.length > 0)) {
    return fail(EINVAL, "a version of {} bytes cannot expire at {}", header.length,
                header.expires_s);
  }
  return check_holes(mutation);
}

Draft::Draft(Mutation mutation, const Record* base) : mutation_(std::move(mutation)) {
  if (!has_data()) mutation_.offset = 0;
  if (base != nullptr) {
    base_length_ = base->header->length;
    base_block_count_ = block_count(*base);
  }
  const uint32_t keep = mutation_.keep_bytes;
  const size_t kept_blocks = blocks_touched(0, keep);
  const size_t total_blocks = blocks_touched(0, mutation_.header.length);
  record_->header = std::make_unique<wire::ChunkHeaderT>(std::move(mutation_.header));
  record_->checksums.resize(total_blocks);
  if (kept_blocks > 0) {
    blocks_ = blocks_of(base);
    blocks_.resize(kept_blocks);
    std::copy_n(base->checksums.begin(), kept_blocks, record_->checksums.begin());
  }
  blocks_.resize(total_blocks, hole);

  // The data touches the blocks [first, end) and fills [first_whole, end_whole).
  const uint32_t first = mutation_.offset / block_bytes;
  const uint32_t end = (data_end() + block_bytes - 1) / block_bytes;
  const uint32_t first_whole = (mutation_.offset + block_bytes - 1) / block_bytes;
  const uint32_t end_whole = std::max(first_whole, data_end() / block_bytes);
  const std::vector<bool> punched = free_punched_blocks();
  if (first < first_whole && !punched[first]) add_partial_block(first);
  for (uint32_t from = first_whole, to = 0; from < end_whole; from = to + 1) {
    to = from;
    while (to < end_whole && !punched[to]) ++to;
    if (from < to) add_whole_blocks(from, to);
  }
  if (end_whole < end && !punched[end_whole]) add_partial_block(end_whole);
  std::ranges::copy(mutation_.checksums, record_->checksums.begin() + first);
  add_edge_blocks();
}

// Returns, for each block, whether a hole covers it.
std::vector<bool> Draft::free_punched_blocks() {
  std::vector<bool> punched(blocks_.size());
  for (const wire::ByteRange& range : mutation_.holes) {
    const size_t end =
        range.end() == record_->header->length ? blocks_.size() : range.end() / block_bytes;
    for (size_t position = blocks_touched(0, range.offset()); position < end; ++position) {
      punched[position] = true;
      blocks_[position] = hole;
    }
  }
  return punched;
}

// A cut inside a block, or a hole that begins or ends in one, leaves bytes that must become zeros.
void Draft::add_edge_blocks() {
  std::set<uint32_t> positions;
  const auto add_edge = [&](uint32_t offset) {
    if (offset % block_bytes != 0) positions.insert(offset / block_bytes);
  };
  if (mutation_.keep_bytes < base_length_) add_edge(mutation_.keep_bytes);
  for (const wire::ByteRange& range : mutation_.holes) {
    add_edge(range.offset());
    add_edge(range.end());
  }
  for (const uint32_t position : positions) {
    const uint32_t start = position * block_bytes;
    const bool has_new_data = mutation_.offset < start + block_bytes && data_end() > start;
    if (!has_new_data && blocks_[position] != hole) add_partial_block(position);
  }
  std::ranges::sort(pieces_, {}, &Piece::position);
}

uint32_t Draft::data_end() const {
  return mutation_.offset + static_cast<uint32_t>(mutation_.data.size());
}

bool Draft::replaces_no_fewer_blocks() const {
  return mutation_.keep_bytes == 0 && new_block_count() <= base_block_count_;
}

void Draft::add_whole_blocks(uint32_t first, uint32_t end) {
  Buffer bytes =
      mutation_.data.slice(first * block_bytes - mutation_.offset, (end - first) * block_bytes);
  if (reinterpret_cast<uintptr_t>(bytes.data()) % Buffer::page_bytes != 0) {
    Buffer aligned = Buffer::allocate_pages(bytes.size());
    std::memcpy(aligned.data(), bytes.data(), bytes.size());
    bytes = std::move(aligned);
  }
  pieces_.push_back({.position = first, .bytes = std::move(bytes)});
}

void Draft::add_partial_block(uint32_t position) {
  const uint32_t start = position * block_bytes;
  const uint32_t kept_end = std::min(mutation_.keep_bytes, start + block_bytes);
  const bool overwritten = mutation_.offset <= start && data_end() >= kept_end;
  pieces_.push_back({.position = position,
                     .bytes = Buffer::allocate_pages(block_bytes),
                     .partial = true,
                     .old_block = overwritten ? hole : blocks_[position],
                     .old_checksum = record_->checksums[position]});
}

std::vector<Draft::Read> Draft::old_blocks() const {
  std::vector<Read> reads;
  for (const Piece& piece : pieces_) {
    if (piece.old_block != hole) reads.push_back({piece.old_block * block_bytes, piece.bytes});
  }
  return reads;
}

Result<> Draft::merge() {
  const ChecksumSalt salt = wire::checksum_salt(mutation_.key);
  for (const Piece& piece : pieces_) {
    if (!piece.partial) continue;
    const uint32_t start = piece.position * block_bytes;
    const std::span<std::byte> block = piece.bytes.span();
    uint32_t kept = 0;
    if (piece.old_block != hole) {
      // As a reader would: damage past the length must not fail a chunk that reads as sound.
      const auto old_bytes = block.first(std::min(base_length_ - start, block_bytes));
      if (block_checksum(salt, start, old_bytes) != piece.old_checksum) {
        return fail(EBADMSG, "block {} fails its checksum", piece.position);
      }
      kept = std::min(mutation_.keep_bytes - start, block_bytes);
    }
    std::memset(block.data() + kept, 0, block_bytes - kept);
    const uint32_t from = std::max(mutation_.offset, start);
    const uint32_t to = std::min(data_end(), start + block_bytes);
    if (from < to) {
      std::memcpy(&block[from - start], mutation_.data.data() + (from - mutation_.offset),
                  to - from);
    }
    for (const wire::ByteRange& range : mutation_.holes) {
      const uint32_t zero_from = std::max(range.offset(), start);
      const uint32_t zero_to = std::min(range.end(), start + block_bytes);
      if (zero_from < zero_to) std::memset(&block[zero_from - start], 0, zero_to - zero_from);
    }
    // Over zeros, the caller's checksum of its piece is already that of the block.
    if (kept > 0) record_->checksums[piece.position] = block_checksum(salt, start, block);
  }
  return {};
}

size_t Draft::new_block_count() const {
  size_t count = 0;
  for (const Piece& piece : pieces_) count += piece.bytes.size() / block_bytes;
  return count;
}

std::vector<Draft::Write> Draft::place(const Blocks& new_blocks) {
  SPATE_CHECK(new_blocks.size() == new_block_count());
  std::vector<Write> writes;
  std::span<const uint64_t> unplaced(new_blocks);
  uint64_t next_block = hole;  // The one that would continue the last write.
  for (const Piece& piece : pieces_) {
    const std::span<const uint64_t> own = unplaced.first(piece.bytes.size() / block_bytes);
    unplaced = unplaced.subspan(own.size());
    std::ranges::copy(own, blocks_.begin() + piece.position);
    for (const wire::Extent& run : extents_of(own)) {
      if (run.disk_block() != next_block) writes.push_back({run.disk_block() * block_bytes, {}});
      writes.back().parts.push_back(
          piece.bytes.slice(run.position() * block_bytes, run.count() * block_bytes));
      next_block = run.disk_block() + run.count();
    }
  }
  record_->extents = extents_of(blocks_);
  // The writes hold the bytes now, so their memory need not wait for the syncs.
  pieces_.clear();
  mutation_.data = {};
  return writes;
}

}  // namespace spate::chunk
