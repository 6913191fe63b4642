#include "cli/launcher.h"

#include <array>
#include <atomic>
#include <csignal>

#include "cli/output.h"

namespace spate::cli {
namespace {

struct Launcher {
  const char* rank;
  const char* ranks;
  // Together, these differ from one launch to the next.
  std::array<const char*, 2> launch;
};

// mpirun comes first, since within a Slurm job its processes inherit Slurm's variables too.
constexpr std::array<Launcher, 4> launchers{
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "SLURM_JOB_ID"}},
     {"PMI_RANK", "PMI_SIZE", {"PMI_JOBID", "SLURM_JOB_ID"}},
     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_STEP_ID", "SLURM_JOB_ID"}},
     {"SLURM_PROCID", "SLURM_NTASKS", {"SLURM_STEP_ID", "SLURM_JOB_ID"}}}};

// A batch script has SLURM_NTASKS, though it runs only once.
bool describes_batch_script(const Launcher& launcher, const Environment& environment) {
  const char* kind = environment("ENVIRONMENT");
  return &launcher == &launchers.back() && kind != nullptr && std::string_view(kind) == "BATCH";
}

Result<uint32_t> read_variable(const Environment& environment, const char* name, uint32_t least,
                               uint32_t most) {
  const Result<uint64_t> number = parse_number(environment(name), least, most);
  if (!number) return fail(misuse, "{}: {}", name, number.error().message);
  return static_cast<uint32_t>(*number);
}

std::string name_of_launch(const Launcher& launcher, const Environment& environment) {
  const auto [launch, job] = launcher.launch;
  if (environment(launch) == nullptr) return "";
  return fmt::format("{}.{}", environment(job) != nullptr ? environment(job) : "",
                     environment(launch));
}

std::atomic<bool> was_interrupted = false;

}  // namespace

void RankFlags::declare(Command& command) {
  command.option("--rank", as_number(rank, 0, client::Rank::max_count - 1),
                 "Which of the processes this is (default: as mpirun or srun says)");
  command.option("--ranks", as_number(ranks, 1, client::Rank::max_count),
                 "How many work together (default: as mpirun or srun says, else 1)");
}

Result<client::Rank> RankFlags::find(const Environment& environment) const {
  if (ranks == 1 && rank == unset) return client::Rank{};
  if ((rank == unset) != (ranks == unset)) return fail(misuse, "--rank and --ranks go together");
  if (ranks != unset) {
    if (rank >= ranks) return fail(misuse, "--rank counts from 0, and must be below --ranks");
    return client::Rank{rank, ranks};
  }
  for (const Launcher& launcher : launchers) {
    if (environment(launcher.rank) == nullptr || environment(launcher.ranks) == nullptr ||
        describes_batch_script(launcher, environment)) {
      continue;
    }
    const uint32_t count =
        SPATE_TRY(read_variable(environment, launcher.ranks, 1, client::Rank::max_count));
    return client::Rank{SPATE_TRY(read_variable(environment, launcher.rank, 0, count - 1)), count,
                        name_of_launch(launcher, environment)};
  }
  return client::Rank{};
}

std::string progress_verb(const client::Rank& rank, const std::string& verb) {
  if (rank.count == 1) return verb;
  return rank.leads() ? fmt::format("rank 0 of {} {}", rank.count, verb) : "";
}

client::Team::Options team_options(const client::Rank& rank, const client::Options& client) {
  struct sigaction once{};
  once.sa_handler = [](int) { was_interrupted = true; };
  once.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction before{};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &once, nullptr);
  }
  return {.rank = rank, .patience = client.deadline, .tell = report, .is_interrupted = [] {
            return was_interrupted.load();
          }};
}

}  // namespace spate::cli
