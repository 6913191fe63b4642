// Runs the client's blocking calls for Python: without the GIL, and so that Ctrl-C ends the wait.
// Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <type_traits>

#include "base/result.h"
#include "transfers.h"

namespace spate::python {

namespace nb = nanobind;

// An instance of the OSError subclass for the error's code.
nb::object os_error(const Error& error);
[[noreturn]] void raise(const Error& error);

// If a signal's handler raises, so does this, and `work` is left to finish in the background. So it
// must own all that it uses, but for the memory of `lent`, which is kept until then. It must not
// touch Python.
void run_interruptibly(std::move_only_function<void(const Abandoned&)> work, nb::handle lent);

// The same, giving the value of the Result that `work` returns, or raising its error.
template <class Work>
auto call(Work work, nb::handle lent = {}) {
  using Outcome = std::invoke_result_t<Work, const Abandoned&>;
  const auto outcome = std::make_shared<Outcome>(fail(Error{}));
  run_interruptibly([outcome, work = std::move(work)](
                        const Abandoned& abandoned) mutable { *outcome = work(abandoned); },
                    lent);
  if (!*outcome) raise(outcome->error());
  return *std::move(*outcome);
}

// How many forks lie between this process and the one that loaded the module. Needs no GIL.
unsigned fork_depth();

}  // namespace spate::python
