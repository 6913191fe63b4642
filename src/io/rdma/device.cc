#include "io/rdma/device.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>

#include "io/asio.h"

namespace spate::io::rdma {
namespace {

constexpr std::string_view device_advice =
    "see that 'rdma link' shows one as ACTIVE, and that its interface has an IP address";

std::optional<asio::ip::address> ip_of(const void* socket_address) {
  if (socket_address == nullptr) return std::nullopt;
  const int family = static_cast<const sockaddr*>(socket_address)->sa_family;
  if (family != AF_INET && family != AF_INET6) return std::nullopt;
  asio::ip::tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), socket_address,
              family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  return endpoint.address();
}

std::optional<asio::ip::address> parse_ip(const std::string& host) {
  std::error_code error;
  const asio::ip::address ip = asio::ip::make_address(host, error);
  return error ? std::nullopt : std::optional(ip);
}

// From the highest on.
std::vector<bool> bits_of(const asio::ip::address& ip) {
  std::vector<bool> bits;
  const auto add = [&bits](const auto& bytes) {
    for (size_t i = 0; i < 8 * bytes.size(); ++i)
      bits.push_back((bytes[i / 8] >> (7 - i % 8) & 1) != 0);
  };
  ip.is_v4() ? add(ip.to_v4().to_bytes()) : add(ip.to_v6().to_bytes());
  return bits;
}

void find_interfaces(std::vector<Device>& devices) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto ip = ip_of(entry->ifa_addr);
    const auto mask = ip_of(entry->ifa_netmask);
    for (Device& device : devices) {
      if (!ip || !mask || ip->to_string() != device.host) continue;
      device.interface = entry->ifa_name;
      device.prefix_bits = std::ranges::count(bits_of(*mask), true);
    }
  }
  freeifaddrs(first);
}

// A provider lists an address once for each of its protocols, the plainest first.
Result<std::vector<Device>> list_devices(const Library& library, const std::string& provider) {
  const Info found = SPATE_TRY(library.find(provider));
  std::vector<Device> devices;
  for (const fi_info* info = found.get(); info != nullptr; info = info->next) {
    const auto ip = ip_of(info->src_addr);
    if (!ip || ip->is_unspecified() || (ip->is_v6() && ip->to_v6().is_link_local()) ||
        info->ep_attr->protocol == FI_PROTO_RDMA_CM_IB_XRC ||
        std::ranges::find(devices, ip->to_string(), &Device::host) != devices.end()) {
      continue;
    }
    devices.push_back(
        {.name = info->domain_attr->name, .host = ip->to_string(), .info = library.copy(*info)});
  }
  find_interfaces(devices);
  return devices;
}

bool is_called(const Device& device, const std::string& name) {
  return name == device.name || name == device.interface || name == device.host;
}

// An interface with addresses of both kinds would otherwise get twice its share.
void prefer_ipv4(std::vector<Device>& devices) {
  const auto is_ipv6 = [](const Device& device) { return device.host.contains(':'); };
  std::vector<std::string> with_ipv4;
  for (const Device& device : devices) {
    if (!is_ipv6(device)) with_ipv4.push_back(device.interface);
  }
  std::erase_if(devices, [&](const Device& device) {
    return is_ipv6(device) && std::ranges::find(with_ipv4, device.interface) != with_ipv4.end();
  });
}

}  // namespace

Result<> check_for_hardware() {
  std::error_code missing;
  if (!std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing) return {};
  return fail(ENODEV,
              "this host has no RDMA device; load its driver, and see that 'rdma link' lists it");
}

Result<std::vector<Device>> find_devices(const TransportOptions& options) {
  const Library& library = *SPATE_TRY(Library::load());
  std::vector<Device> devices = SPATE_TRY(list_devices(library, options.provider));
  if (devices.empty()) {
    return fail(ENODEV,
                "libfabric's {} provider finds no RDMA device; {}, and that /dev/infiniband is "
                "there and ibverbs-providers installed",
                options.provider, device_advice);
  }
  for (const std::string& name : options.devices) {
    if (std::ranges::any_of(devices, [&](const Device& it) { return is_called(it, name); }))
      continue;
    std::vector<std::string> present(devices.size());
    std::ranges::transform(devices, present.begin(), &Device::text);
    return fail(ENODEV, "there is no RDMA device '{}', only {}; name one of those, or {}", name,
                fmt::join(present, ", "), device_advice);
  }
  std::erase_if(devices, [&](const Device& device) {
    const auto names_it = [&](const std::string& name) { return is_called(device, name); };
    return !options.devices.empty() && std::ranges::none_of(options.devices, names_it);
  });
  prefer_ipv4(devices);
  for (Device& device : devices) device.fabric = SPATE_TRY(library.open_fabric(*device.info));
  return devices;
}

std::optional<Path> choose_path(const std::vector<Device>& devices,
                                const std::vector<std::string>& addresses, uint64_t turn) {
  std::vector<Path> direct;
  std::vector<Path> routed;
  for (size_t shift = 0; shift < addresses.size(); ++shift) {
    for (size_t i = 0; i < devices.size(); ++i) {
      const Result<Address> address = parse_address(addresses[(i + shift) % addresses.size()]);
      const auto ours = parse_ip(devices[i].host);
      const auto theirs = address ? parse_ip(address->host) : std::nullopt;
      if (!ours || !theirs || ours->is_v4() != theirs->is_v4() ||
          ours->is_loopback() != theirs->is_loopback()) {
        continue;
      }
      std::vector<bool> subnet = bits_of(*ours);
      subnet.resize(std::min<size_t>(subnet.size(), devices[i].prefix_bits));
      const bool is_direct = std::equal(subnet.begin(), subnet.end(), bits_of(*theirs).begin());
      (is_direct ? direct : routed).push_back({&devices[i], *address});
    }
  }
  const std::vector<Path>& paths = direct.empty() ? routed : direct;
  if (paths.empty()) return std::nullopt;
  return paths[turn % paths.size()];
}

Result<Info> describe_path(const Path& path) {
  const auto ip = parse_ip(path.to.host);
  if (!ip) return fail(EINVAL, "{} is not a numeric address", path.to.host);
  const asio::ip::tcp::endpoint destination(*ip, path.to.port);
  Info info = SPATE_TRY(Library::load())->copy(*path.from->info);
  // The description owns it.
  void* stored = std::realloc(info->dest_addr, destination.size());
  if (stored == nullptr) throw std::bad_alloc();
  info->dest_addr = std::memcpy(stored, destination.data(), destination.size());
  info->dest_addrlen = destination.size();
  return info;
}

}  // namespace spate::io::rdma
