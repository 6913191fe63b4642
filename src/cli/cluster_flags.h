// The flags by which a command finds its cluster.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/command.h"
#include "client/options.h"

namespace spate::client {
class Client;
}

namespace spate::cli {

// --transport.
void declare_transport_mode(Command& command, std::string& mode);
// That, --rdma-devices and --rdma-provider.
void declare_transport(Command& command, std::string& mode, std::string& devices,
                       std::string& provider);
// Those of them that are said, for a child process.
std::vector<std::string> transport_flags(const io::TransportWords& words);

struct ClusterFlags {
  std::string cluster;
  std::string key_file;
  Duration deadline = client::Options().deadline;
  io::TransportWords transport;
  // Only for the commands that declare it.
  std::optional<client::CacheOptions> cache;

  // --cluster, --key-file and the flags of the transport.
  void declare_location(Command& command);
  // Those, and --deadline.
  void declare(Command& command);
  // --cache-dir, --cache-size and --cache-group.
  void declare_cache(Command& command);

  // The flags, with what they leave out taken from the environment or the local cluster.
  Result<client::Options> options() const;
  Result<std::unique_ptr<client::Client>> connect() const;
};

}  // namespace spate::cli
