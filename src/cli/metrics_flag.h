// --metrics, which every role has.
#pragma once

#include <optional>

#include "cli/command.h"
#include "monitor/exports.h"

namespace spate::cli {

// HOST:PORT, or "off" for none.
Value as_optional_address(std::optional<io::Address>& into);

struct MetricsFlag {
  std::optional<io::Address> address;

  void declare(Command& command);
  // Before the role starts, so that a busy port is reported first. Absent without the flag.
  Result<std::optional<io::ListeningSocket>> listen() const;
};

// Null if there is no listener.
Result<std::unique_ptr<monitor::HttpServer>> serve_metrics(
    std::optional<io::ListeningSocket> listener, const monitor::Role& role);

}  // namespace spate::cli
