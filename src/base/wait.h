// Turns an asynchronous operation into a blocking one.
#pragma once

#include <future>
#include <utility>

#include "base/result.h"

namespace spate {

// Calls `start` with a Callback<T>, and blocks until that is called. Never use it on the thread
// that has to complete the operation.
template <class T = void, class Start>
Result<T> wait_for(Start&& start) {
  std::promise<Result<T>> promise;
  std::future<Result<T>> future = promise.get_future();
  std::forward<Start>(start)(Callback<T>([promise = std::move(promise)](Result<T> result) mutable {
    promise.set_value(std::move(result));
  }));
  return future.get();
}

}  // namespace spate
