#include "io/transport.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include "base/text.h"
#include "base/units.h"

namespace spate::io {
namespace {

constexpr size_t max_named_devices = 64;
constexpr size_t max_device_name_bytes = 64;
// In the order of TransportMode.
constexpr auto mode_names = std::to_array<std::string_view>({"auto", "tcp", "rdma"});

// Gives `store` what was said, or else the variable's value, unless that is empty too.
template <class Store>
Result<> settle_word(const std::string& said, const char* variable, Store store) {
  if (!said.empty()) return store(said);
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return {};
  const Result<> stored = store(value);
  return stored ? stored : fail_about(variable, stored.error());
}

}  // namespace

Result<TransportOptions> TransportWords::resolve() const {
  TransportOptions options;
  SPATE_TRY(settle_word(mode, "SPATE_TRANSPORT", [&](std::string_view text) -> Result<> {
    options.requires_tls = text == "tls";
    const auto* found = std::ranges::find(mode_names, options.requires_tls ? "tcp" : text);
    if (found == mode_names.end()) {
      return fail(EINVAL, "the transport is auto, tcp, tls or rdma, not '{}'", printable(text));
    }
    options.mode = static_cast<TransportMode>(found - mode_names.begin());
    return {};
  }));
  SPATE_TRY(settle_word(devices, "SPATE_RDMA_DEVICES", [&](std::string_view text) -> Result<> {
    options.devices = SPATE_TRY(parse_device_list(text));
    return {};
  }));
  SPATE_TRY(settle_word(provider, "SPATE_RDMA_PROVIDER", [&](std::string_view text) -> Result<> {
    if (text != "verbs" && text != "tcp") {
      return fail(EINVAL, "the RDMA provider is verbs or tcp, not '{}'", printable(text));
    }
    options.provider = text;
    return {};
  }));
  return options;
}

TransportWords to_words(const TransportOptions& options) {
  return {std::string(options.requires_tls ? "tls" : mode_names.at(raw(options.mode))),
          fmt::to_string(fmt::join(options.devices, ",")), options.provider};
}

Result<std::vector<std::string>> parse_device_list(std::string_view text) {
  std::vector<std::string> names;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    const std::string_view name = trim(text.substr(start, end - start));
    start = end + 1;
    if (name.size() > max_device_name_bytes || names.size() == max_named_devices) {
      return fail(EINVAL, "at most {} RDMA devices may be named, in up to {} bytes each",
                  max_named_devices, max_device_name_bytes);
    }
    if (name.contains(' ') || printable(name) != name) {
      return fail(EINVAL, "'{}' is not the name of an RDMA device; put commas between names",
                  printable(name));
    }
    if (!name.empty()) names.emplace_back(name);
  }
  if (names.empty()) return fail(EINVAL, "the list of RDMA devices is empty");
  return names;
}

}  // namespace spate::io
