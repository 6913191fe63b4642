// The output of --json, behind a header that is quick to compile.
//
// Names of files are bytes, and JSON is Unicode. A string that is not UTF-8 is shown with U+FFFD
// for its bad bytes, and its exact bytes follow in hexadecimal under the same key with "_hex".
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace spate::cli {

// Keys keep the order in which they were set.
class JsonObject {
 public:
  JsonObject();
  JsonObject(JsonObject&& other) noexcept;
  JsonObject& operator=(JsonObject&& other) noexcept;
  ~JsonObject();

  JsonObject& set(const std::string& key, std::string_view text);
  JsonObject& set(const std::string& key, const std::vector<std::string>& texts);
  JsonObject& set(const std::string& key, const std::vector<double>& numbers);
  JsonObject& set(const std::string& key, const std::vector<uint32_t>& numbers);
  JsonObject& set(const std::string& key, const JsonObject& object);
  JsonObject& set(const std::string& key, const std::vector<JsonObject>& objects);

  // A bool, an integer or a floating-point number.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  JsonObject& set(const std::string& key, Number number) {
    if constexpr (std::same_as<Number, bool>) {
      return set_scalar(key, number);
    } else if constexpr (std::floating_point<Number>) {
      return set_scalar(key, static_cast<double>(number));
    } else if constexpr (std::signed_integral<Number>) {
      return set_scalar(key, static_cast<int64_t>(number));
    } else {
      return set_scalar(key, static_cast<uint64_t>(number));
    }
  }

  // On one line, without its end.
  std::string text() const;

 private:
  template <class Scalar>
  JsonObject& set_scalar(const std::string& key, Scalar scalar);

  struct Tree;
  std::unique_ptr<Tree> tree_;
};

// As text, because many readers of JSON round numbers this large.
inline std::string hexadecimal_id(uint64_t id) { return fmt::format("{:016x}", id); }

// Writes the object to standard output, as one line.
Result<> print_json(const JsonObject& object);

}  // namespace spate::cli
