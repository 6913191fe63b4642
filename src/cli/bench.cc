// spate bench: the flags, and the choice of a workload.
#include "cli/bench.h"

#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/places.h"
#include "spate/spate.h"
#include "wire/cluster.h"

namespace spate::cli {
namespace {

constexpr uint64_t min_block_bytes = 512;
constexpr std::array<std::pair<const char*, double>, 5> usual_percentiles{
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}}};

struct Workload {
  std::vector<std::string> names;
  // Those of its flags that some other workload lacks.
  std::vector<std::string> flags;
  Result<> (*run)(const BenchFlags&);
};

std::vector<Workload> all_workloads() {
  return {{{"write", "read", "randread", "randwrite"},
           {"--path", "--size", "--block", "--depth", "--jobs", "--seconds", "--background-writes",
            "--interval", "--rank", "--ranks"},
           run_file_bench},
          {{"herd"},
           {"--path", "--clients", "--files", "--file-size", "--reads", "--hold"},
           run_herd_bench},
          {{"metadata"}, {"--path", "--clients", "--files", "--jobs"}, run_metadata_bench},
          {{"kvcache"},
           {"--size", "--block", "--depth", "--jobs", "--seconds", "--cache", "--capacity",
            "--put-rate"},
           run_kvcache_bench}};
}

Result<> run_bench(Command& command, const BenchFlags& flags) {
  const std::vector<Workload> workloads = all_workloads();
  const auto has = [](const auto& list, const std::string& name) {
    return std::ranges::find(list, name) != list.end();
  };
  const Workload& chosen = *std::ranges::find_if(
      workloads, [&](const Workload& workload) { return has(workload.names, flags.workload); });
  for (const Flag& flag : command.flags()) {
    const auto takes = [&](const Workload& workload) { return has(workload.flags, flag.names); };
    if (flag.given && !takes(chosen) && std::ranges::any_of(workloads, takes)) {
      return fail(misuse, "the workload {} takes no {}", flags.workload, flag.names);
    }
  }
  return chosen.run(flags);
}

}  // namespace

// Even a workload that reads may have to lay its files out.
Result<DirectPlace> find_bench_place(const BenchFlags& flags) {
  return find_direct_place(flags.cluster, flags.path, /*to_change=*/true);
}

JsonObject latency_json(const LatencyHistogram& latencies) {
  JsonObject object;
  for (const auto& [name, fraction] : usual_percentiles) {
    object.set(name, to_seconds(latencies.percentile(fraction)) * 1e6);
  }
  return object;
}

std::string latency_text(const LatencyHistogram& latencies) {
  std::string text;
  for (const auto& [name, fraction] : usual_percentiles) {
    text += fmt::format("  {} {:.2f}", name, to_seconds(latencies.percentile(fraction)) * 1e3);
  }
  return text;
}

void add_bench(Program& program) {
  Command& command = program.add("bench", "Measure a cluster through the native API");
  auto& flags = command.make<BenchFlags>();
  std::vector<std::string> names;
  for (const Workload& workload : all_workloads()) {
    names.insert(names.end(), workload.names.begin(), workload.names.end());
  }
  Flag& workload = command.argument("WORKLOAD", flags.workload,
                                    "write, read, randread, randwrite, herd, metadata or kvcache");
  workload.require().value = as_choice(flags.workload, names);
  command.option("--path", as_text(flags.path, "PATH"),
                 "The directory to work in, or the file to read or write (default: spate:///)");
  command.option("--size", as_size(flags.size_bytes, min_block_bytes, INT64_MAX),
                 "How much of the file to use, or of values to get (default: 1GiB)");
  command.option("--block", as_size(flags.block_bytes, min_block_bytes, gib),
                 "The size of an operation (default: 1MiB, or 4KiB if random)");
  command.option("--depth", as_number(flags.depth, 1, SPATE_MAX_QUEUE_DEPTH),
                 "Operations in flight in each job (default: 16, or 128 if random)");
  command.option(
      "--jobs", as_number(flags.jobs, 1, 256),
      "Threads, each with its own queue (default: 1; kvcache: 2; metadata: 32 a client)");
  command.option("--seconds", as_duration(flags.duration),
                 "Run for this long (default: until --size has been moved once)");
  command.option("--background-writes", as_size(flags.background_bytes_per_s, kib),
                 "Meanwhile each rank writes this much a second to another file");
  command.option("--interval", as_duration(flags.interval, 10ms, 24h),
                 "Show each node's throughput in steps of this length (default: 1s)");
  flags.ranks.declare(command);
  command.option("--clients", as_number(flags.clients, 1, 100'000),
                 "Independent clients (default: 100 for herd, 1 for metadata)");
  command.option("--files", as_number(flags.files, 1, 1'000'000'000),
                 "How many files herd's dataset has, or metadata makes (default: 10000)");
  command.option("--file-size", as_size(flags.file_bytes, 0, 64 * mib),
                 "The size of each file of herd's dataset (default: 16KiB)");
  command.option("--reads", as_number(flags.reads, 0, 1'000'000),
                 "How many files each client of the herd reads (default: 100)");
  command.option("--hold", as_duration(flags.hold, {}, 24h),
                 "Keep the herd's clients connected for this long afterwards");
  command.option("--cache", as_text(flags.cache, "NAME"),
                 "A KV cache to use and keep (default: a new one, dropped afterwards)");
  command.option("--capacity",
                 as_size(flags.capacity_bytes, wire::min_cache_bytes, wire::max_cache_bytes),
                 "The capacity of that cache (default for a new one: twice --size)");
  command.option("--put-rate", as_size(flags.put_bytes_per_s, 1),
                 "Get a second time, while new values are put at this rate a second");
  command.toggle("--json", flags.json, "Print JSON");
  flags.cluster.declare(command);
  command.on_run([&command, &flags] { return run_bench(command, flags); });
}

}  // namespace spate::cli
