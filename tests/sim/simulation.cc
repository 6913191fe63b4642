#include "sim/simulation.h"

#include "sim/audit.h"
#include "sim/faults.h"
#include "sim/verdict.h"

namespace spate::sim {
namespace {

// Faults that keep the work from getting done end after this long for each operation wanted.
constexpr Duration fault_time_per_operation = 80ms;
// How long a cluster without faults may take over anything.
constexpr Duration patience = 120s;

void eventually(World& world, std::string_view goal, const std::function<Result<>()>& check) {
  Result<> last;
  world.run_until([&] { return (last = check()).has_value(); }, 500ms, patience);
  if (!last) fail_seed(fmt::format("{} in time: {}", goal, last.error().message));
}

void run_load(World& world, Workload& workload, Faults& faults, uint64_t operations) {
  const Duration faults_end =
      world.now() + fault_time_per_operation * static_cast<int64_t>(operations);
  Duration last_progress = faults_end;
  while (workload.succeeded() < operations) {
    if (world.now() >= faults_end) faults.heal();
    const uint64_t before = workload.succeeded();
    const auto spread = world.one_of<Duration>({2ms, 15ms, 60ms});
    faults.aim_at(workload.burst(spread), spread);
    world.run_for(world.between(0s, 400ms));
    if (workload.succeeded() > before) last_progress = std::max(last_progress, world.now());
    require(world.now() < last_progress + patience, "no operation succeeds after the faults");
  }
  faults.heal();
}

void wait_until_idle(World& world, const Network& network, const Workload& workload) {
  world.run_for(1ms);  // For operations that have been posted, but have not begun.
  require(world.run_until([&] { return workload.is_idle(); }, 50ms, patience),
          "an operation's callback never ran, or a cut never finished");
  require(world.run_until([&] { return network.unanswered() == 0; }, 50ms, patience),
          "a server never answered a request");
}

}  // namespace

uint64_t simulate(uint64_t seed, uint64_t operations, bool tracing, Probes& probes) {
  World world(seed, tracing, probes);
  Network network(world);
  Cluster cluster(world, network);
  eventually(world, "the cluster does not form",
             [&] { return Audit(world, cluster, {}).is_healthy(); });

  Workload workload(world, network, cluster);
  Faults faults(world, network, cluster, workload.clients);
  run_load(world, workload, faults, operations);
  wait_until_idle(world, network, workload);

  Audit audit(world, cluster, workload.chains_used());
  eventually(world, "the cluster does not heal", [&] { return audit.has_converged(); });
  workload.read_everything();
  wait_until_idle(world, network, workload);
  workload.check_histories();

  workload.remove_everything();
  wait_until_idle(world, network, workload);
  eventually(world, "space is not given back", [&] { return audit.uses_no_space(); });

  // Fences and removed chunks expire. A disk looks for such when it opens.
  world.advance_wall_clocks(3h);
  for (Node& node : cluster.nodes) {
    node.stop(Stop::crash);
    node.start();
  }
  eventually(world, "chunks are not forgotten", [&] { return audit.holds_no_chunks(); });
  world.count("simulated_seconds", world.now() / 1s);
  return world.trace_hash();
}

}  // namespace spate::sim
