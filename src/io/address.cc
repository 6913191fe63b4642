#include "io/address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <memory>
#include <ranges>

#include "base/files.h"
#include "base/text.h"

namespace spate::io {

std::string Address::text() const {
  return host.contains(':') ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

bool Address::is_wildcard() const { return host == "0.0.0.0" || host == "::"; }

Result<Address> parse_address(std::string_view text) {
  constexpr size_t max_host_bytes = 253;
  text = trim(text);
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return fail(EINVAL, "the address '{}' has no port; write it as HOST:PORT", text);
  }
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' ||
           (bracketed && (c == ':' || c == '%'));
  };
  if (host.empty() || host.size() > max_host_bytes || !std::ranges::all_of(host, allowed)) {
    return fail(EINVAL, "the address '{}' has no valid host; write HOST:PORT or [IPV6]:PORT", text);
  }
  Address address{.host = std::string(host)};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, address.port);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    return fail(EINVAL, "the port in '{}' is not a number from 0 to 65535", text);
  }
  return address;
}

Result<std::vector<std::string>> parse_address_list(std::string_view text) {
  std::vector<std::string> addresses;
  for (const auto piece : std::views::split(text, ',')) {
    const std::string_view item(piece.begin(), piece.end());
    if (!trim(item).empty()) addresses.push_back(SPATE_TRY(parse_address(item)).text());
  }
  if (addresses.empty()) return fail(EINVAL, "'{}' names no address; write HOST:PORT", text);
  return addresses;
}

std::string host_name() {
  std::array<char, NI_MAXHOST> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Connecting a datagram socket chooses a route, and sends nothing.
Result<std::string> host_towards(const std::vector<std::string>& addresses) {
  for (const std::string& text : addresses) {
    const Address address = SPATE_TRY(parse_address(text));
    const addrinfo hints{.ai_socktype = SOCK_DGRAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found) !=
        0)
      continue;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    const FileDescriptor probe(socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage own{};
    auto* name = reinterpret_cast<sockaddr*>(&own);
    socklen_t size = sizeof own;
    std::array<char, NI_MAXHOST> host{};
    if (connect(probe.get(), found->ai_addr, found->ai_addrlen) == 0 &&
        getsockname(probe.get(), name, &size) == 0 &&
        getnameinfo(name, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      return host.data();
    }
  }
  return fail(ENETUNREACH, "this machine's address on the way to the meta servers cannot be found");
}

}  // namespace spate::io
