// spate quota: shows the usage and limits of the trees that cover a path, or sets a tree's limits.
#include <algorithm>
#include <thread>

#include "base/text.h"
#include "cli/cluster_file.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"

namespace spate::cli {
namespace {

constexpr Duration counting_poll_interval = 100ms;
constexpr Duration counting_report_interval = 3s;
constexpr uint64_t highest_limit = INT64_MAX;

struct QuotaFlags {
  ClusterFlags cluster;
  std::string path;
  std::optional<uint64_t> max_bytes;
  std::optional<uint64_t> max_inodes;
  bool json = false;
};

// "none" is stored as zero, which therefore is no limit that can be asked for.
Value as_limit(std::optional<uint64_t>& into, Value (*as_amount)(uint64_t&, uint64_t, uint64_t),
               std::string placeholder) {
  return {std::move(placeholder), [&into, as_amount](std::string_view text) -> Result<> {
            uint64_t limit = 0;
            const Result<> stored =
                text == "none" ? Result<>() : as_amount(limit, 1, highest_limit).store(text);
            if (!stored) return fail(EINVAL, "{}; 'none' lifts the limit", stored.error().message);
            into = limit;
            return {};
          }};
}

Result<wire::UsageReplyT> read_usage(const ClusterFile& file, const std::string& shown) {
  return about(shown, file.client->usage(file.caller, file.location()));
}

Result<wire::UsageReplyT> await_count(const ClusterFile& file, const std::string& shown) {
  TimePoint next_report = std::chrono::steady_clock::now() + counting_report_interval;
  while (true) {
    wire::UsageReplyT usage = SPATE_TRY(read_usage(file, shown));
    const auto tree = std::ranges::find(usage.trees, true, &wire::TreeUsageT::counting);
    if (tree == usage.trees.end()) return usage;
    if (const TimePoint now = std::chrono::steady_clock::now(); now >= next_report) {
      next_report = now + counting_report_interval;
      report(fmt::format("counting {}: {} inodes and {} so far; it goes on if you interrupt",
                         (*tree)->path, (*tree)->inodes, format_size((*tree)->bytes)));
    }
    std::this_thread::sleep_for(counting_poll_interval);
  }
}

Result<wire::UsageReplyT> set_limits(const ClusterFile& file, const QuotaFlags& flags) {
  wire::SetQuotaRequestT limits;
  limits.max_bytes = flags.max_bytes;
  limits.max_inodes = flags.max_inodes;
  SPATE_TRY(
      about(flags.path, file.client->set_quota(file.caller, file.location(), std::move(limits))));
  return await_count(file, flags.path);
}

std::string usage_table(const wire::UsageReplyT& usage) {
  constexpr std::string_view row = "{:>10} {:>10} {:>12} {:>12}  {}{}\n";
  std::string text = fmt::format(row, "BYTES", "LIMIT", "INODES", "LIMIT", "TREE", "");
  for (const auto& tree : usage.trees) {
    text += fmt::format(row, format_size(tree->bytes),
                        tree->max_bytes == 0 ? "none" : format_size(tree->max_bytes), tree->inodes,
                        tree->max_inodes == 0 ? "none" : std::to_string(tree->max_inodes),
                        displayed(tree->path), tree->counting ? " (still counting)" : "");
  }
  return text;
}

JsonObject usage_json(const wire::UsageReplyT& usage) {
  std::vector<JsonObject> trees;
  for (const auto& tree : usage.trees) {
    JsonObject& entry = trees.emplace_back();
    entry.set("path", tree->path).set("bytes", tree->bytes).set("inodes", tree->inodes);
    if (tree->max_bytes != 0) entry.set("max_bytes", tree->max_bytes);
    if (tree->max_inodes != 0) entry.set("max_inodes", tree->max_inodes);
    entry.set("counting", tree->counting);
  }
  JsonObject object;
  object.set("trees", trees);
  return object;
}

Result<> run_quota(const QuotaFlags& flags) {
  const bool sets = flags.max_bytes || flags.max_inodes;
  const ClusterFile file = SPATE_TRY(ClusterFile::find(
      flags.cluster, flags.path, sets ? ClusterFile::Intent::change : ClusterFile::Intent::show));
  const wire::UsageReplyT usage =
      SPATE_TRY(sets ? set_limits(file, flags) : read_usage(file, flags.path));
  return flags.json ? print_json(usage_json(usage)) : print(usage_table(usage));
}

}  // namespace

void add_quota(Program& program) {
  Command& command = program.add("quota", "Show usage and limits, or set those of a directory");
  auto& flags = command.make<QuotaFlags>();
  command.argument("PATH", flags.path, "spate:///dir, or a path under a mount").require();
  command.option("--bytes", as_limit(flags.max_bytes, as_size, "SIZE|none"),
                 "The most that the lengths of its files may add up to");
  command.option("--inodes", as_limit(flags.max_inodes, as_number<uint64_t>, "N|none"),
                 "The most files, directories and the like that it may hold");
  command.toggle("--json", flags.json, "Print one JSON object");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_quota(flags); });
}

}  // namespace spate::cli
