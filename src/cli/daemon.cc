#include "cli/daemon.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <tuple>

#include "base/files.h"
#include "base/log.h"

namespace spate::cli {
namespace {

FileDescriptor take_ready_descriptor() {
  const char* text = std::getenv(ready_variable);
  if (text == nullptr) return {};
  const Result<uint64_t> number = parse_number(text, 3, INT_MAX);
  unsetenv(ready_variable);
  // A helper such as fusermount3 must not inherit it and keep the starter waiting.
  if (!number || fcntl(static_cast<int>(*number), F_SETFD, FD_CLOEXEC) != 0) return {};
  return FileDescriptor(static_cast<int>(*number));
}

}  // namespace

void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    log::warning("cannot raise the limit on open files: {}", error_text(errno));
  }
}

Result<> run_daemon(const std::function<Result<>(const AnnounceReady&)>& body) {
  log::set_default_level(log::Level::info);
  raise_descriptor_limit();
  FileDescriptor starter = take_ready_descriptor();
  const auto tell_starter = [&starter](int code, std::string_view text) {
    const FileDescriptor pipe = std::exchange(starter, {});
    // A starter that has gone is no reason to stop.
    if (pipe.valid()) std::ignore = write_fully(pipe.get(), fmt::format("{} {}", code, text), "");
  };
  Result<> outcome = body([&](std::string_view address) { tell_starter(0, address); });
  if (!outcome) tell_starter(outcome.error().code, outcome.error().message);
  return outcome;
}

StopSignals::StopSignals() {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  // A blocked signal is kept even if it is ignored, which would undo nohup.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

bool StopSignals::wait_for(Duration timeout) const {
  const timespec span{.tv_sec = timeout / 1s, .tv_nsec = (timeout % 1s).count()};
  return sigtimedwait(&signals_, nullptr, &span) > 0;
}

void StopSignals::wait() const {
  while (!wait_for(1h)) {
  }
}

Value as_address(io::Address& into) {
  return {"HOST:PORT", [&into](std::string_view text) -> Result<> {
            into = SPATE_TRY(io::parse_address(text));
            return {};
          }};
}

Value as_host(std::string& into) {
  return {"HOST", [&into](std::string_view text) -> Result<> {
            // Every IPv6 address has two colons or more; just one would bring in a port.
            const bool bare_ipv6 = !text.starts_with('[') && text.find(':') != text.rfind(':');
            const Result<io::Address> address = io::parse_address(
                bare_ipv6 ? fmt::format("[{}]:1", text) : fmt::format("{}:1", text));
            if (!address || address->is_wildcard()) {
              return fail(EINVAL, "'{}' is not one host's name or address, without a port", text);
            }
            into = address->host;
            return {};
          }};
}

}  // namespace spate::cli
