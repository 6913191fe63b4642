// The flags by which a command finds its cluster.
#pragma once

#include <memory>
#include <string>

#include "cli/command.h"
#include "client/options.h"

namespace spate::client {
class Client;
}

namespace spate::cli {

struct ClusterFlags {
  std::string cluster;
  std::string key_file;
  Duration deadline = client::Options().deadline;

  // --cluster and --key-file.
  void declare_location(Command& command);
  // Those, and --deadline.
  void declare(Command& command);

  // The flags, with what they leave out taken from the environment or the local cluster.
  Result<client::Options> options() const;
  Result<std::unique_ptr<client::Client>> connect() const;
};

}  // namespace spate::cli
