// Expected failures: an errno for programs, and a message that names the thing and the cause.
#pragma once

#include <fmt/core.h>

#include <expected>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace spate {

struct Error {
  int code = 0;
  std::string message;
};

template <class T = void>
using Result = std::expected<T, Error>;

using Task = std::move_only_function<void()>;

// Receives the outcome of an asynchronous operation, once.
template <class T = void>
using Callback = std::move_only_function<void(Result<T>)>;

template <class... Args>
[[nodiscard]] std::unexpected<Error> fail(int code, fmt::format_string<Args...> format,
                                          Args&&... args) {
  return std::unexpected(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

[[nodiscard]] inline std::unexpected<Error> fail(Error error) {
  return std::unexpected(std::move(error));
}

// The system's text for an errno.
std::string error_text(int code);

// Fails with "<subject>: <the system's text for code>".
[[nodiscard]] std::unexpected<Error> fail_system(int code, std::string_view subject);

// Fails with `error`, its message prefixed by "<subject>: ".
[[nodiscard]] std::unexpected<Error> fail_about(std::string_view subject, const Error& error);

}  // namespace spate

// Yields the value of a Result, or returns its error from the enclosing function. Keep it out of
// the arguments of `new`, which has allocated by then and would leak.
#define SPATE_TRY(...)                                                      \
  __extension__({                                                           \
    auto spate_tried = (__VA_ARGS__);                                       \
    if (!spate_tried) return ::spate::fail(std::move(spate_tried).error()); \
    *std::move(spate_tried);                                                \
  })
