// What the long-running commands share: their set-up, stop signals, and the word that they send
// to the process that started them.
#pragma once

#include <csignal>
#include <functional>
#include <string>
#include <string_view>

#include "cli/values.h"
#include "io/address.h"

namespace spate::cli {

// Names the descriptor on which a daemon says once how its start went: an errno, a space, and
// then the error's message, or after a zero the daemon's address.
inline constexpr const char* ready_variable = "SPATE_READY_FD";

using AnnounceReady = std::function<void(std::string_view address)>;

// For a process with a connection to each client or each server: the usual soft limit is 1024.
void raise_descriptor_limit();

// Runs `body` with the descriptor limit raised and logging at info. An error before `body` has
// announced that it is ready also goes to the process that started this one.
Result<> run_daemon(const std::function<Result<>(const AnnounceReady&)>& body);

// From its construction on, SIGINT, SIGTERM and SIGHUP wait to be asked for. Main thread only.
class StopSignals {
 public:
  StopSignals();

  // Whether one came within `timeout`.
  bool wait_for(Duration timeout) const;
  void wait() const;

 private:
  sigset_t signals_{};
};

Value as_address(io::Address& into);
// A name or an IP address, without a port.
Value as_host(std::string& into);

}  // namespace spate::cli
