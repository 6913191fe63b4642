#include "calls.h"

#include <pthread.h>
#include <unistd.h>

#include <future>
#include <list>

#include "base/thread_pool.h"
#include "base/units.h"

namespace spate::python {
namespace {

constexpr Duration signal_check_interval = 20ms;
// With this many abandoned calls still at work, the next one waits for its turn.
constexpr size_t max_background_threads = 64;

struct AbandonedCall {
  std::future<void> finished;
  nb::object lent;
};

// Never destroyed: an exit must neither wait for an abandoned call nor free its memory.
struct Background {
  ThreadPool threads{"spate-python", max_background_threads};
  std::list<AbandonedCall> abandoned;
};

Background* background = nullptr;
unsigned forks = 0;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  background = nullptr;
  ++forks;
});

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Before 3.14, Python ends a daemon thread here by pthread_exit() once it is shutting down, and
  // unwinding further would abort the process.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

bool is_ready(const std::future<void>& future, Duration patience) {
  return future.wait_for(patience) == std::future_status::ready;
}

bool wait_without_gil(const std::future<void>& future) {
  const WithoutGil released;
  return is_ready(future, signal_check_interval);
}

}  // namespace

nb::object os_error(const Error& error) {
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.message.data(), static_cast<Py_ssize_t>(error.message.size()), "backslashreplace"));
  if (!message) throw nb::python_error();
  return nb::handle(PyExc_OSError)(error.code, message);
}

void raise(const Error& error) {
  const nb::object exception = os_error(error);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void run_interruptibly(std::move_only_function<void(const Abandoned&)> work, nb::handle lent) {
  // Python runs signal handlers on its main thread only.
  if (gettid() != getpid()) {
    const WithoutGil released;
    return std::exchange(work, nullptr)(Abandoned{false});
  }

  if (background == nullptr) background = new Background;
  // Set aside first, since letting go of an object can run code that calls in again.
  std::list<AbandonedCall> earlier = std::exchange(background->abandoned, {});
  earlier.remove_if([](const AbandonedCall& call) { return is_ready(call.finished, 0s); });
  background->abandoned.splice(background->abandoned.end(), earlier);

  const auto abandoned = std::make_shared<Abandoned>(false);
  std::packaged_task<void()> task([abandoned, work = std::move(work)]() mutable {
    auto once = std::exchange(work, nullptr);  // What it holds goes before the caller resumes.
    if (!*abandoned) once(*abandoned);
  });
  std::future<void> finished = task.get_future();
  background->threads.post(std::move(task));

  const unsigned depth = forks;
  while (!wait_without_gil(finished)) {
    const bool interrupted = PyErr_CheckSignals() != 0;
    if (forks != depth) {
      if (interrupted) throw nb::python_error();
      raise({ECANCELED, "a signal handler forked, and the call goes on only in the parent"});
    }
    if (!interrupted) continue;
    *abandoned = true;
    background->abandoned.push_back({std::move(finished), nb::borrow(lent)});
    throw nb::python_error();
  }
  finished.get();
}

unsigned fork_depth() { return forks; }

}  // namespace spate::python
