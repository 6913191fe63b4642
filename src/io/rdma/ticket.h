// How an RDMA connection is authenticated: each end greets the other with a signature of the
// handshake on the TCP connection that it is to take over from. These never travel by TCP.
#pragma once

#include <cstring>
#include <optional>

#include "io/cluster_key.h"
#include "io/handshake.h"

namespace spate::io::rdma {

class Ticket {
 public:
  Ticket(ClusterKey key, Transcript transcript, uint64_t number)
      : key_(std::move(key)), transcript_(std::move(transcript)), number_(number) {}

  static std::optional<uint64_t> number_in(std::string_view greeting) {
    uint64_t number = 0;
    if (greeting.size() < sizeof number) return std::nullopt;
    std::memcpy(&number, greeting.data(), sizeof number);
    return number;
  }

  // `role` is "client" or "server".
  std::string greeting_of(std::string_view role) const {
    return std::string(reinterpret_cast<const char*>(&number_), sizeof number_) +
           key_.sign(signed_by(role));
  }

  bool is_greeting_of(std::string_view role, std::string_view greeting) const {
    constexpr size_t mac_bytes = 32;
    return number_in(greeting) == number_ &&
           key_.verify(signed_by(role), greeting.substr(sizeof number_, mac_bytes));
  }

 private:
  std::string signed_by(std::string_view role) const {
    return transcript_.signed_by(fmt::format("rdma-{}", role));
  }

  ClusterKey key_;
  Transcript transcript_;
  uint64_t number_;
};

}  // namespace spate::io::rdma
