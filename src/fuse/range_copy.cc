#include "fuse/range_copy.h"

#include <algorithm>
#include <cstring>

#include "base/wait.h"

namespace spate::fuse {
namespace {

constexpr uint64_t copy_step_bytes = 1 * mib;
// The kernel keeps the destination locked, and the caller from being interrupted, for this long.
constexpr unsigned max_copy_steps = 64;
constexpr uint64_t max_copy_bytes = 2 * gib;
// Fewer zeros than this are written, which is cheaper than breaking up a write.
constexpr size_t min_hole_bytes = 64 * kib;

bool is_all_zeros(std::span<const std::byte> bytes) {
  return bytes.front() == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

// Holes are found by reading, so that a file without any costs no search for them.
class RangeCopy {
 public:
  RangeCopy(client::BufferedFile& from, uint64_t from_offset, client::BufferedFile& to,
            uint64_t to_offset)
      : from_(from), to_(to), from_offset_(from_offset), to_offset_(to_offset) {}

  uint64_t copied() const { return copied_; }

  Result<> run(uint64_t size) {
    for (unsigned step = 0; step < max_copy_steps && position() < size; ++step) {
      if (zeros_ >= copy_step_bytes) SPATE_TRY(skip_hole(size));
      const uint64_t wanted = std::min(copy_step_bytes, size - position());
      if (wanted == 0 || SPATE_TRY(copy_next(wanted)) < wanted) break;
    }
    if (zeros_ == 0) return {};
    SPATE_TRY(to_.punch_hole(to_offset_ + copied_, zeros_));
    SPATE_TRY(to_.allocate(to_offset_ + position()));
    copied_ += std::exchange(zeros_, 0);
    return {};
  }

 private:
  uint64_t position() const { return copied_ + zeros_; }

  Result<> skip_hole(uint64_t size) {
    const Result<uint64_t> data = from_.seek(from_offset_ + position(), client::Seek::data);
    if (!data && data.error().code != ENXIO) return fail(data.error());
    const uint64_t end =
        std::max(data ? *data : from_.file().inode().length, from_offset_ + position());
    zeros_ = std::min(end - from_offset_, size) - copied_;
    return {};
  }

  Result<uint64_t> copy_next(uint64_t size) {
    const uint64_t start = position();
    const client::Pieces pieces =
        SPATE_TRY(wait_for<client::Pieces>([&](Callback<client::Pieces> done) {
          from_.read(from_offset_ + start, size, std::move(done));
        }));
    for (const Buffer& piece : pieces) SPATE_TRY(put(piece.span()));
    return position() - start;
  }

  Result<> put(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto part = bytes.first(std::min(bytes.size(), min_hole_bytes));
      bytes = bytes.subspan(part.size());
      if ((zeros_ > 0 || part.size() == min_hole_bytes) && is_all_zeros(part)) {
        zeros_ += part.size();
        continue;
      }
      if (zeros_ > 0) SPATE_TRY(to_.punch_hole(to_offset_ + copied_, zeros_));
      SPATE_TRY(to_.write(to_offset_ + position(), part));
      copied_ += std::exchange(zeros_, 0) + part.size();
    }
    return {};
  }

  client::BufferedFile& from_;
  client::BufferedFile& to_;
  const uint64_t from_offset_;
  const uint64_t to_offset_;
  uint64_t copied_ = 0;
  uint64_t zeros_ = 0;  // Found after what has been copied.
};

}  // namespace

Result<uint64_t> copy_range(client::BufferedFile& from, uint64_t from_offset,
                            client::BufferedFile& to, uint64_t to_offset, uint64_t size) {
  RangeCopy copy(from, from_offset, to, to_offset);
  const Result<> outcome = copy.run(std::min(size, max_copy_bytes));
  if (!outcome && copy.copied() == 0) return fail(outcome.error());
  return copy.copied();
}

}  // namespace spate::fuse
