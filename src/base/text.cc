#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <limits>
#include <optional>

namespace spate {
namespace {

constexpr std::string_view unit_letters = "KMGTPE";

// The power of two that a unit such as "k", "MB" or "GiB" stands for.
std::optional<unsigned> unit_shift(std::string_view text) {
  std::string unit(text);
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  if (unit.empty() || unit == "B") return 0;
  const size_t position = unit_letters.find(unit.front());
  const std::string_view rest = std::string_view(unit).substr(1);
  if (position == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "B" && rest != "I" && rest != "IB") return std::nullopt;
  return 10 * (position + 1);
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text) {
  constexpr std::ptrdiff_t max_digits = 20;  // Keeps digits << 60 inside 128 bits.
  const std::string_view trimmed = trim(text);
  const std::string_view number = trimmed.substr(0, trimmed.find_first_not_of("0123456789."));
  const std::optional<unsigned> shift = unit_shift(trim(trimmed.substr(number.size())));
  const auto points = std::ranges::count(number, '.');
  const auto digit_count = std::ssize(number) - points;
  if (!shift || points > 1 || digit_count == 0) {
    return fail(EINVAL, "'{}' is not a size; write it like 4096, 4k, 4KiB or 1.5G", text);
  }
  if (digit_count > max_digits) return fail(ERANGE, "the size '{}' has too many digits", text);

  __uint128_t digits = 0;
  __uint128_t divisor = 1;
  bool in_fraction = false;
  for (const char c : number) {
    if (c == '.') {
      in_fraction = true;
      continue;
    }
    digits = digits * 10 + (c - '0');
    if (in_fraction) divisor *= 10;
  }
  if (*shift == 0 && digits % divisor != 0) {
    return fail(EINVAL, "the size '{}' is not a whole number of bytes; is its unit missing?", text);
  }
  const __uint128_t bytes = (digits << *shift) / divisor;
  if (bytes > std::numeric_limits<uint64_t>::max()) {
    return fail(ERANGE, "the size '{}' is 16 EiB or more", text);
  }
  return static_cast<uint64_t>(bytes);
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, unit_letters[unit]);
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += c;
    }
  }
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  const size_t first = text.find_first_not_of(spaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(spaces) - first + 1);
}

}  // namespace spate
