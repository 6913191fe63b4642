#include "cli/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>

#include "base/text.h"

namespace spate::cli {
namespace {

struct TimeUnit {
  std::string_view name;
  Duration length;
};

constexpr std::array<TimeUnit, 7> time_units{
    {{"", 1s}, {"ms", 1ms}, {"s", 1s}, {"m", 1min}, {"min", 1min}, {"h", 1h}, {"d", 24h}}};
// Far from overflow when added to a time point.
constexpr Duration longest_duration = 24h * 365;

Result<std::string> not_empty(std::string_view text) {
  if (text.empty()) return fail(EINVAL, "the value is empty");
  return std::string(text);
}

}  // namespace

Result<Duration> parse_duration(std::string_view text) {
  const std::string_view trimmed = trim(text);
  const std::string_view number = trimmed.substr(0, trimmed.find_first_not_of("0123456789."));
  const auto* unit =
      std::ranges::find(time_units, trim(trimmed.substr(number.size())), &TimeUnit::name);
  double count = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), count);
  if (error != std::errc() || end != number.end() || unit == time_units.end()) {
    return fail(EINVAL, "'{}' is not a duration; write it like 30s, 250ms, 2m or 1.5h", text);
  }
  const auto duration = count * unit->length;
  if (duration > longest_duration) return fail(ERANGE, "'{}' is longer than a year", text);
  return std::chrono::round<Duration>(duration);
}

Result<uint64_t> parse_number(std::string_view text, uint64_t least, uint64_t most) {
  const std::string_view digits = trim(text);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || number < least || number > most) {
    return fail(EINVAL, "'{}' is not a whole number from {} to {}", text, least, most);
  }
  return number;
}

Value as_text(std::string& into, std::string placeholder) {
  return {std::move(placeholder), [&into](std::string_view text) -> Result<> {
            into = SPATE_TRY(not_empty(text));
            return {};
          }};
}

Value as_list(std::vector<std::string>& into, std::string placeholder) {
  const auto store = [&into](std::string_view text) -> Result<> {
    into.push_back(SPATE_TRY(not_empty(text)));
    return {};
  };
  return {.placeholder = std::move(placeholder), .store = store, .repeats = true};
}

Value as_choice(std::string& into, std::vector<std::string> choices) {
  return {fmt::format("{}", fmt::join(choices, "|")),
          [&into, choices](std::string_view text) -> Result<> {
            if (std::ranges::find(choices, text) == choices.end()) {
              return fail(EINVAL, "'{}' is not one of {}", text, fmt::join(choices, ", "));
            }
            into = text;
            return {};
          }};
}

Value as_boolean(bool& into) {
  return {"", [&into](std::string_view text) -> Result<> {
            if (text != "true" && text != "false") {
              return fail(EINVAL, "'{}' is neither true nor false", text);
            }
            into = text == "true";
            return {};
          }};
}

Value as_size(uint64_t& into, uint64_t least, uint64_t most) {
  return {"SIZE", [&into, least, most](std::string_view text) -> Result<> {
            const uint64_t size = SPATE_TRY(parse_size(text));
            if (size < least) return fail(ERANGE, "'{}' is less than {}", text, format_size(least));
            if (size > most) return fail(ERANGE, "'{}' is more than {}", text, format_size(most));
            into = size;
            return {};
          }};
}

Value as_duration(Duration& into, Duration least, Duration most) {
  return {"TIME", [&into, least, most](std::string_view text) -> Result<> {
            const Duration duration = SPATE_TRY(parse_duration(text));
            if (duration == 0s) return fail(ERANGE, "'{}' is no time at all", text);
            if (duration < least || duration > most) {
              return fail(ERANGE, "'{}' is not from {:g} s to {:g} s", text, to_seconds(least),
                          to_seconds(most));
            }
            into = duration;
            return {};
          }};
}

}  // namespace spate::cli
