// What a command needs to be one of many, started by mpirun or srun.
#pragma once

#include <cstdlib>
#include <functional>

#include "cli/command.h"
#include "client/options.h"
#include "client/team.h"

namespace spate::cli {

using Environment = std::function<const char*(const char* name)>;

struct RankFlags {
  static constexpr uint32_t unset = UINT32_MAX;

  uint32_t rank = unset;
  uint32_t ranks = unset;

  // --rank and --ranks.
  void declare(Command& command);
  // From the flags; or else from what a launcher has set; or else the only one.
  Result<client::Rank> find(const Environment& environment = std::getenv) const;
};

// For a Progress. Only the leader shows its own, which stands for the others'.
std::string progress_verb(const client::Rank& rank, const std::string& verb);

// From this call on, the first SIGINT or SIGTERM interrupts the team, so that it can tidy up.
client::Team::Options team_options(const client::Rank& rank, const client::Options& client);

}  // namespace spate::cli
