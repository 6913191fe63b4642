#include "sim/contents.h"

#include <cstring>

#include "base/checksum.h"

namespace spate::sim {
namespace {

constexpr uint32_t min_cell_bytes = 2 * sizeof(Cell);
constexpr size_t noise_bytes = 64 * kib;

// A cell holds its write's number, and then a stretch of this that the number and position pick.
std::string_view noise_for(Cell write, uint32_t offset, size_t length) {
  static const std::string noise = [] {
    std::string made(noise_bytes + block_bytes, '\0');
    Random random(0);
    for (char& byte : made) byte = static_cast<char>(random.next());
    return made;
  }();
  return std::string_view(noise).substr((mix64(write) + offset) % noise_bytes, length);
}

}  // namespace

Contents::Contents(World& world) {
  for (uint32_t cell = 0; cell < cells_per_chunk; ++cell) {
    const uint32_t least = borders_[cell] + min_cell_bytes;
    const uint32_t aligned = round_up(least, block_bytes);
    const bool aligns = aligned - borders_[cell] <= block_bytes && world.percent(15);
    borders_[cell + 1] = aligns ? aligned : least + world.below(block_bytes / 2);
  }
}

std::string Contents::bytes_of(Cell write, uint32_t first, uint32_t limit) const {
  std::string bytes;
  bytes.reserve(borders_[limit] - borders_[first]);
  for (uint32_t cell = first; cell < limit; ++cell) {
    bytes.append(reinterpret_cast<const char*>(&write), sizeof write);
    bytes += noise_for(write, borders_[cell], borders_[cell + 1] - borders_[cell] - sizeof write);
  }
  return bytes;
}

std::optional<Cells> Contents::cells_of(std::string_view bytes, uint32_t first) const {
  static const std::string zeros(block_bytes, '\0');
  Cells cells{};
  for (uint32_t cell = first; !bytes.empty(); ++cell) {
    const size_t length = borders_[cell + 1] - borders_[cell];
    if (bytes.size() < length) return std::nullopt;
    Cell write = 0;
    std::memcpy(&write, bytes.data(), sizeof write);
    const std::string_view rest = bytes.substr(sizeof write, length - sizeof write);
    if (write == 0 && zeros.starts_with(rest)) {
      cells[cell] = zero_cell;
    } else if (write >= first_write && rest == noise_for(write, borders_[cell], rest.size())) {
      cells[cell] = write;
    } else {
      return std::nullopt;
    }
    bytes.remove_prefix(length);
  }
  return cells;
}

}  // namespace spate::sim
