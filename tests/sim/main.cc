// spate_sim: runs the storage cluster's production code under faults, one seed after another.
#include <charconv>
#include <cstdio>
#include <optional>
#include <span>

#include "base/log.h"
#include "sim/scale.h"
#include "sim/simulation.h"
#include "sim/verdict.h"

namespace spate::sim {
namespace {

constexpr const char* usage =
    "usage: spate_sim [--seed N | --seeds FIRST..LAST] [--seconds S] [--operations N] [--trace]\n"
    "       spate_sim --nodes N [--disks N] [--clients N] [--seed N]\n";

// A run of this many operations in all must have seen each of these happen.
constexpr uint64_t long_run_operations = 300'000;
constexpr std::array required_probes{"bits_rotted",
                                     "lapsed_leases",
                                     "repaired_chunks",
                                     "resynced_bytes",
                                     "scrubs",
                                     "commits_unknown",
                                     "lost_members_replaced",
                                     "members_drained",
                                     "members_made_leaving",
                                     "members_made_offline",
                                     "members_made_serving",
                                     "members_made_syncing",
                                     "members_rebalanced",
                                     "holes_mapped",
                                     "punches_done",
                                     "reads_done",
                                     "reads_fenced",
                                     "removals_done",
                                     "total_power_losses",
                                     "truncations_done",
                                     "version_queries",
                                     "writes_done",
                                     "writes_failed",
                                     "writes_fenced",
                                     "writes_without_room"};

struct Options {
  uint64_t first = 1;
  std::optional<uint64_t> last;
  std::optional<uint64_t> seconds;
  uint64_t operations = 1000;
  bool tracing = false;
  Scale scale;
};

Result<uint64_t> parse_number(std::string_view text, uint64_t most = UINT64_MAX - 1) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number <= most) return number;
  return fail(EINVAL, "'{}' is not a number up to {}", text, most);
}

Result<Options> parse(std::span<char*> arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view flag = arguments[i];
    if (flag == "--trace") {
      options.tracing = true;
      continue;
    }
    const std::string_view value = ++i < arguments.size() ? arguments[i] : "";
    if (flag == "--seed") {
      options.last = options.first = SPATE_TRY(parse_number(value));
    } else if (flag == "--seeds") {
      const size_t dots = value.find("..");
      if (dots == std::string_view::npos) return fail(EINVAL, "'{}' is not FIRST..LAST", value);
      options.first = SPATE_TRY(parse_number(value.substr(0, dots)));
      options.last = SPATE_TRY(parse_number(value.substr(dots + 2)));
      if (options.last < options.first) return fail(EINVAL, "'{}' holds no seed", value);
    } else if (flag == "--seconds") {
      options.seconds = SPATE_TRY(parse_number(value, UINT32_MAX));
    } else if (flag == "--operations") {
      // More would outlast a grant, and the depth of the search for an order.
      options.operations = SPATE_TRY(parse_number(value, 20'000));
    } else if (flag == "--nodes") {
      options.scale.nodes = SPATE_TRY(parse_number(value, 1000));
      if (options.scale.nodes < 4) return fail(EINVAL, "a rebuild needs 4 nodes or more");
    } else if (flag == "--disks") {
      options.scale.disks = SPATE_TRY(parse_number(value, 128));
    } else if (flag == "--clients") {
      options.scale.clients = SPATE_TRY(parse_number(value, 10'000));
    } else {
      return fail(EINVAL, "there is no option {}", flag);
    }
  }
  if (!options.last && !options.seconds && options.scale.nodes == 0) {
    return fail(EINVAL, "give seeds, a time, or nodes");
  }
  return options;
}

int run(const Options& options) {
  log::set_default_level(options.tracing ? log::Level::debug : log::Level::off);
  if (options.scale.nodes != 0) {
    watch_seed(options.first, 3600);
    simulate_scale(options.first, options.scale);
    return 0;
  }
  const TimePoint start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::steady_clock::now() - start; };
  Probes probes;
  uint64_t seed = options.first;
  uint64_t trace_hash = 0;
  for (;; ++seed) {
    watch_seed(seed, 60 + options.operations / 20);
    trace_hash = simulate(seed, options.operations, options.tracing, probes);
    if (seed == options.last) break;
    if (options.seconds && elapsed() >= std::chrono::seconds(*options.seconds)) break;
  }

  const uint64_t seeds = seed - options.first + 1;
  for (const auto& [name, count] : probes) fmt::print("{:>14} {}\n", count, name);
  for (const char* name : required_probes) {
    if (seeds * options.operations < long_run_operations || probes[name] > 0) continue;
    fmt::print(stderr, "the run proves too little: {} is zero\n", name);
    return 1;
  }
  fmt::print("seeds {}..{} passed, at {:.1f} ms each; the last trace is {:016x}\n", options.first,
             seed, 1000 * to_seconds(elapsed()) / static_cast<double>(seeds), trace_hash);
  return 0;
}

}  // namespace
}  // namespace spate::sim

int main(int count, char** arguments) {
  const auto options = spate::sim::parse(std::span(arguments, count).subspan(1));
  if (options) return spate::sim::run(*options);
  fmt::print(stderr, "spate_sim: {}\n{}", options.error().message, spate::sim::usage);
  return 2;
}
