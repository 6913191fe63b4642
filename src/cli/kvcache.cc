// spate kvcache: lists the KV caches, shows the metrics of one, or drops it.
#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "kvcache/cache.h"

namespace spate::cli {
namespace {

using kvcache::Count;

struct CacheFlags {
  ClusterFlags cluster;
  std::string action;
  std::string name;
  bool json = false;
};

Result<kvcache::Stats> read_stats(client::Client& client, const std::string& name) {
  kvcache::Stats stats = SPATE_TRY(SPATE_TRY(kvcache::Cache::attach(client, name))->stats());
  for (const std::string& problem : stats.problems) {
    report(fmt::format("the figures of {} leave out {}", name, problem));
  }
  return stats;
}

std::string ttl_text(const wire::CacheT& cache) {
  return cache.ttl_ms == 0 ? "none" : fmt::format("{} s", to_seconds(cache.ttl_ms * 1ms));
}

JsonObject stats_json(const kvcache::Stats& stats) {
  JsonObject object;
  object.set("name", stats.settings.name).set("capacity_bytes", stats.settings.capacity_bytes);
  if (stats.settings.ttl_ms != 0) object.set("ttl_s", to_seconds(stats.settings.ttl_ms * 1ms));
  object.set("replicas", stats.settings.replicas).set("disks", stats.disks);
  object.set("unreachable_disks", stats.problems.size()).set("hit_rate", stats.tally.hit_rate());
  for (const auto& [name, count] : stats.tally.named_counts()) object.set(name, count);
  for (const auto& [name, histogram] : stats.tally.named_histograms()) {
    JsonObject summary;
    for (const auto& [figure, number] : histogram->summary()) summary.set(figure, number);
    object.set(name, summary);
  }
  return object;
}

std::string stats_text(const kvcache::Stats& stats) {
  std::string text;
  const auto add = [&text](std::string_view name, const auto& value) {
    text += fmt::format("{:<16}{}\n", name, value);
  };
  add("name", stats.settings.name);
  add("capacity", format_size(stats.settings.capacity_bytes));
  add("ttl", ttl_text(stats.settings));
  add("replicas", stats.settings.replicas);
  add("disks", stats.disks);
  add("hit_rate", fmt::format("{:.1f}%", 100 * stats.tally.hit_rate()));
  for (const auto& [name, count] : stats.tally.named_counts()) {
    add(name,
        std::string_view(name).ends_with("_bytes") ? format_size(count) : std::to_string(count));
  }
  for (const auto& [name, histogram] : stats.tally.named_histograms()) {
    std::string figures;
    for (const auto& [figure, number] : histogram->summary()) {
      figures += fmt::format("{} {}  ", figure, number);
    }
    add(name, trim(figures));
  }
  return text;
}

Result<> list_caches(client::Client& client, bool json) {
  constexpr std::string_view row = "{:>10} {:>10} {:>10} {:>8} {:>10} {:>8}  {}\n";
  std::string table =
      fmt::format(row, "USED", "CAPACITY", "ENTRIES", "REPLICAS", "TTL", "HIT RATE", "NAME");
  std::vector<JsonObject> objects;
  const std::vector<wire::CacheT> caches = SPATE_TRY(kvcache::Cache::list(client));
  for (const wire::CacheT& cache : caches) {
    const Result<kvcache::Stats> stats = read_stats(client, cache.name);
    if (!stats) continue;  // It has just been dropped.
    objects.push_back(stats_json(*stats));
    // As the capacity does, these count each value once.
    table +=
        fmt::format(row, format_size(stats->tally[Count::used_bytes] / cache.replicas),
                    format_size(cache.capacity_bytes),
                    stats->tally[Count::entries] / cache.replicas, cache.replicas, ttl_text(cache),
                    fmt::format("{:.1f}%", 100 * stats->tally.hit_rate()), cache.name);
  }
  JsonObject all;
  return json ? print_json(all.set("caches", objects)) : print(table);
}

Result<> run_kvcache(const CacheFlags& flags) {
  if (flags.name.empty() != (flags.action == "list")) {
    return fail(misuse, "'spate kvcache {}' {}", flags.action,
                flags.name.empty() ? "needs the name of a cache" : "takes no name");
  }
  const std::unique_ptr<client::Client> client = SPATE_TRY(flags.cluster.connect());
  if (flags.action == "list") return list_caches(*client, flags.json);
  if (flags.action == "stats") {
    const kvcache::Stats stats = SPATE_TRY(read_stats(*client, flags.name));
    return flags.json ? print_json(stats_json(stats)) : print(stats_text(stats));
  }
  SPATE_TRY(kvcache::Cache::drop(*client, flags.name));
  JsonObject object;
  return flags.json ? print_json(object.set("dropped", flags.name))
                    : print(fmt::format("Dropped the cache {}\n", flags.name));
}

}  // namespace

void add_kvcache(Program& program) {
  Command& command = program.add("kvcache", "List KV caches, show the metrics of one, or drop it");
  auto& flags = command.make<CacheFlags>();
  command.argument("ACTION", flags.action, "list, stats or drop").require().value =
      as_choice(flags.action, {"list", "stats", "drop"});
  command.argument("NAME", flags.name, "The cache");
  command.toggle("--json", flags.json, "Print one JSON object");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_kvcache(flags); });
}

}  // namespace spate::cli
