// The kinds of value that a flag can take. Each refers to the variable that it fills.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace spate::cli {

struct Value {
  std::string placeholder;  // For --help, such as "SIZE".
  std::function<Result<>(std::string_view)> store;
  bool repeats = false;
  // One that repeats takes all the words that follow it, unless arguments may be among them.
  bool takes_one_word = false;
};

// Reads "30", "30s", "1.5 s", "250ms", "2m" or "1h". A bare number is in seconds.
Result<Duration> parse_duration(std::string_view text);
Result<uint64_t> parse_number(std::string_view text, uint64_t least, uint64_t most);

// Text is never empty: an unset shell variable must not quietly select the default.
Value as_text(std::string& into, std::string placeholder);
Value as_list(std::vector<std::string>& into, std::string placeholder);
Value as_choice(std::string& into, std::vector<std::string> choices);
Value as_boolean(bool& into);
Value as_size(uint64_t& into, uint64_t least = 0,
              uint64_t most = std::numeric_limits<uint64_t>::max());
// More than zero.
Value as_duration(Duration& into, Duration least = {}, Duration most = Duration::max());

template <std::unsigned_integral Number>
Value as_number(Number& into, uint64_t least = 0,
                uint64_t most = std::numeric_limits<Number>::max()) {
  return {"N", [&into, least, most](std::string_view text) -> Result<> {
            into = static_cast<Number>(SPATE_TRY(parse_number(text, least, most)));
            return {};
          }};
}

}  // namespace spate::cli
