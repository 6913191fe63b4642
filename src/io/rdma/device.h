// The RDMA devices of this host, and which of them to use towards which of a peer's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/address.h"
#include "io/rdma/library.h"
#include "io/transport.h"

namespace spate::io::rdma {

// One address of one device: a device with two ports is two of these.
struct Device {
  std::string name;       // Such as "mlx5_0".
  std::string interface;  // Such as "ib0".
  std::string host;       // Numeric.
  unsigned prefix_bits = 0;
  Info info;
  std::shared_ptr<fid_fabric> fabric;

  bool is_loopback() const { return host.starts_with("127.") || host == "::1"; }
  std::string text() const { return name + " " + host; }
};

// Whether there is any point in loading libfabric. Costs next to nothing.
Result<> check_for_hardware();

// Those that `options` name, or else all. There is at least one.
Result<std::vector<Device>> find_devices(const TransportOptions& options);

struct Path {
  const Device* from;
  Address to;
};

// Devices that share a subnet are paired if there are any. As `turn` counts up, the paths spread
// evenly over the devices of both ends. `addresses` that are not numeric are left out.
std::optional<Path> choose_path(const std::vector<Device>& devices,
                                const std::vector<std::string>& addresses, uint64_t turn);

// The device's description, made ready for an endpoint that connects along `path`.
Result<Info> describe_path(const Path& path);

}  // namespace spate::io::rdma
