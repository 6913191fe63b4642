// Assertions about Results that print the error's message when they fail.
#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <utility>

#include "base/result.h"

namespace spate::testing {

// The value of a Result that must succeed. An error ends the test.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

// For EXPECT_TRUE: the result failed with `code`, and its message contains `words`.
template <class T>
::testing::AssertionResult fails_with(const Result<T>& result, int code,
                                      std::string_view words = {}) {
  if (result) return ::testing::AssertionFailure() << "it succeeded";
  const Error& error = result.error();
  if (error.code == code && error.message.contains(words)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << error_text(error.code) << ": " << error.message;
}

}  // namespace spate::testing
