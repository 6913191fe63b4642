#include "cli/metrics_flag.h"

#include "base/log.h"

namespace spate::cli {

Value as_optional_address(std::optional<io::Address>& into) {
  return {"HOST:PORT|off", [&into](std::string_view text) -> Result<> {
            into.reset();
            if (text != "off") into = SPATE_TRY(io::parse_address(text));
            return {};
          }};
}

void MetricsFlag::declare(Command& command) {
  command.option("--metrics", as_optional_address(address),
                 "Where to serve /metrics, /healthz and /readyz by HTTP (default: off)");
}

Result<std::optional<io::ListeningSocket>> MetricsFlag::listen() const {
  if (!address) return std::nullopt;
  Result<io::ListeningSocket> listener = io::tcp_listen(*address);
  if (!listener) return fail_about("--metrics", listener.error());
  return *std::move(listener);
}

Result<std::unique_ptr<monitor::HttpServer>> serve_metrics(
    std::optional<io::ListeningSocket> listener, const monitor::Role& role) {
  if (!listener) return nullptr;
  log::info("serving metrics at {}metrics", monitor::url_of(listener->address));
  return monitor::HttpServer::start(*std::move(listener), monitor::routes_of(role));
}

}  // namespace spate::cli
