// Opens a listening TCP socket, which does not block.
#pragma once

#include "base/files.h"
#include "io/address.h"

namespace spate::io {

struct ListeningSocket {
  FileDescriptor socket;
  Address address;  // With its real port.
  bool is_ipv6 = false;
  bool is_loopback = false;
};

// Port 0 picks a free one.
Result<ListeningSocket> tcp_listen(const Address& address);

}  // namespace spate::io
