// How a client or a storage node is to move file data.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace spate::io {

enum class TransportMode { automatic, tcp, rdma };

struct TransportOptions {
  TransportMode mode = TransportMode::automatic;
  // Names of devices or of their interfaces, or their addresses. None means all.
  std::vector<std::string> devices;
  // libfabric's: "verbs", or "tcp" to try the RDMA path without a device.
  std::string provider = "verbs";
  // With `rdma`: wait as long for it, but then use TCP rather than fail.
  bool may_fall_back = false;
  // Every connection is encrypted, and the mode is `tcp`.
  bool requires_tls = false;

  bool has_real_devices() const { return provider != "tcp"; }
};

// The same as people write it. What is empty is not said.
struct TransportWords {
  std::string mode;     // "auto", "tcp", "tls" or "rdma".
  std::string devices;  // With commas between them.
  std::string provider;

  // Takes what is not said from SPATE_TRANSPORT, SPATE_RDMA_DEVICES and SPATE_RDMA_PROVIDER.
  Result<TransportOptions> resolve() const;
};

// With nothing left for the environment to change, unless all devices are meant.
TransportWords to_words(const TransportOptions& options);

Result<std::vector<std::string>> parse_device_list(std::string_view text);

}  // namespace spate::io
