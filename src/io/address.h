// Network addresses as text: HOST:PORT, with an IPv6 host in brackets.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace spate::io {

struct Address {
  std::string host;
  uint16_t port = 0;

  std::string text() const;
  // Whether the host is 0.0.0.0 or ::, which others cannot connect to.
  bool is_wildcard() const;
};

Result<Address> parse_address(std::string_view text);

// Reads "HOST:PORT[,HOST:PORT…]" into the text of each address.
Result<std::vector<std::string>> parse_address_list(std::string_view text);

std::string host_name();
// This machine's IP address on the way to the first of the addresses that it has a route to.
Result<std::string> host_towards(const std::vector<std::string>& addresses);

}  // namespace spate::io
