#include "sim/verdict.h"

#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <string>

#include "base/check.h"

namespace spate::sim {
namespace {

// Made beforehand, since a signal handler may not format.
std::string blame;

void on_signal(int number) { fail_seed(number == SIGVTALRM ? "it hangs" : "it crashed"); }

}  // namespace

void watch_seed(uint64_t seed, unsigned limit_s) {
  blame = fmt::format("seed {} failed: ", seed);
  for (const int number : {SIGVTALRM, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    std::signal(number, on_signal);
  }
  // In CPU time, so that a run may be suspended. Nothing simulated ever blocks.
  const itimerval limit{.it_value = {.tv_sec = limit_s}};
  setitimer(ITIMER_VIRTUAL, &limit, nullptr);
}

void fail_seed(std::string_view reason) {
  for (const std::string_view part : {std::string_view(blame), reason, std::string_view("\n")}) {
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  _exit(1);
}

}  // namespace spate::sim

// The linker takes this in place of the library's own, which speaks only through the log.
void spate::check_failed(const char* condition, const char* file, int line) {
  sim::fail_seed(fmt::format("broken invariant at {}:{}: {}", file, line, condition));
}
