// spate sort: the flags, and the reports.
#include "sort/sort.h"

#include <cerrno>

#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "cli/places.h"
#include "cli/progress.h"
#include "sort/plan.h"

namespace spate::cli {
namespace {

struct SortFlags {
  static constexpr uint64_t unset = UINT64_MAX;

  ClusterFlags cluster;
  RankFlags ranks;
  std::vector<std::string> paths;
  uint64_t memory_bytes = gib;
  uint64_t generate = unset;
  sort::Shape shape;
  bool verify = false;
  bool json = false;
};

class SortProgress final : public sort::Observer {
 public:
  explicit SortProgress(client::Rank rank) : rank_(std::move(rank)) {}

  void on_step(const std::string& verb) override { progress_.emplace(progress_verb(rank_, verb)); }
  void on_bytes(uint64_t count) override {
    if (progress_) progress_->add_bytes(count);
  }
  void end() { progress_.reset(); }

 private:
  const client::Rank rank_;
  std::optional<Progress> progress_;
};

Result<> check_sort_usage(const SortFlags& flags) {
  const bool generates = flags.generate != SortFlags::unset;
  if (generates && flags.verify) return fail(misuse, "--generate and --verify are separate steps");
  if (!generates && (flags.shape.ascii || flags.shape.skewed)) {
    return fail(misuse, "--ascii and --skewed are for --generate");
  }
  const size_t count = flags.paths.size();
  if (generates && count != 1) return fail(misuse, "--generate takes one path, the folder to make");
  if (flags.verify && count > 2) return fail(misuse, "--verify takes IN and OUT, or just OUT");
  if (!generates && !flags.verify && count != 2) return fail(misuse, "sort takes IN and OUT");
  return {};
}

struct SortPlaces {
  client::Options options;
  std::vector<sort::Path> paths;
};

Result<SortPlaces> find_sort_places(const SortFlags& flags, uint32_t ranks) {
  SortPlaces places;
  for (const std::string& text : flags.paths) {
    const bool writes = (!flags.verify || ranks > 1) && &text == &flags.paths.back();
    DirectPlace place = SPATE_TRY(find_direct_place(flags.cluster, text, writes));
    if (!places.paths.empty() && place.options.meta_addresses != places.options.meta_addresses) {
      const auto cluster_of = [](const client::Options& options) -> Result<ClusterId> {
        return SPATE_TRY(SPATE_TRY(client::Client::connect(options))->status()).cluster;
      };
      if (SPATE_TRY(cluster_of(place.options)) != SPATE_TRY(cluster_of(places.options))) {
        return fail(EXDEV, "{} and {} are in different clusters", flags.paths.front(), text);
      }
    }
    places.options = std::move(place.options);
    places.paths.push_back({std::move(place.path), text});
  }
  places.options.lease = client::Team::lease;
  return places;
}

Result<> report_written(const SortFlags& flags, const sort::Written& written, uint32_t ranks,
                        Duration elapsed) {
  const uint64_t bytes = written.records * sort::record_bytes;
  const double bytes_per_s = static_cast<double>(bytes) / to_seconds(elapsed);
  if (flags.json) {
    return print_json(JsonObject()
                          .set("records", written.records)
                          .set("bytes", bytes)
                          .set("parts", written.parts)
                          .set("ranks", ranks)
                          .set("seconds", to_seconds(elapsed))
                          .set("bytes_per_s", bytes_per_s));
  }
  return print(fmt::format("{} {} records ({}) into {} part{} in {:.1f} s, at {}/s\n",
                           flags.generate != SortFlags::unset ? "generated" : "sorted",
                           written.records, format_size(bytes), written.parts,
                           written.parts == 1 ? "" : "s", to_seconds(elapsed),
                           format_size(static_cast<uint64_t>(bytes_per_s))));
}

Result<> judge_surveys(const SortFlags& flags, const sort::Survey& in, const sort::Survey& out) {
  if (out.disorder) return fail(EINVAL, "{} is out of order", *out.disorder);
  if (in.records != out.records) {
    return fail(EINVAL, "{} has {} records, but {} has {}", flags.paths.back(), out.records,
                flags.paths.front(), in.records);
  }
  if (in.checksum == out.checksum) return {};
  return fail(EINVAL, "{} has the checksum {:x}, but {} has {:x}", flags.paths.back(), out.checksum,
              flags.paths.front(), in.checksum);
}

Result<> report_surveys(const SortFlags& flags, const std::vector<sort::Survey>& surveys) {
  const sort::Survey& out = surveys.back();
  const Result<> verdict = judge_surveys(flags, surveys.front(), out);
  if (flags.json) {
    JsonObject object;
    object.set("valid", verdict.has_value()).set("sorted", !out.disorder);
    object.set("records", out.records).set("checksum", fmt::format("{:x}", out.checksum));
    if (surveys.size() > 1) {
      object.set("input_records", surveys.front().records);
      object.set("input_checksum", fmt::format("{:x}", surveys.front().checksum));
    }
    SPATE_TRY(print_json(object));
  }
  if (!verdict || flags.json) return verdict;
  return print(fmt::format("{} records in order, with {} checksum {:x}\n", out.records,
                           surveys.size() > 1 ? "the input's count and" : "the", out.checksum));
}

Result<> run_sort(const SortFlags& flags) {
  SPATE_TRY(check_sort_usage(flags));
  const uint32_t umask = read_umask();
  const client::Rank rank = SPATE_TRY(flags.ranks.find());
  const auto [options, paths] = SPATE_TRY(find_sort_places(flags, rank.count));
  const std::unique_ptr<client::Client> client = SPATE_TRY(client::Client::connect(options));
  SortProgress progress(rank);
  sort::Job job{*client, team_options(rank, options), flags.memory_bytes, progress, umask};

  if (flags.verify) {
    const std::vector<sort::Survey> surveys = SPATE_TRY(sort::survey_records(job, paths));
    progress.end();
    return rank.leads() ? report_surveys(flags, surveys) : Result<>();
  }
  const TimePoint start = std::chrono::steady_clock::now();
  const sort::Written written =
      SPATE_TRY(flags.generate != SortFlags::unset
                    ? sort::generate_records(job, flags.generate, flags.shape, paths.back())
                    : sort::sort_records(job, paths.front(), paths.back()));
  progress.end();
  if (!rank.leads()) return {};
  return report_written(flags, written, rank.count, std::chrono::steady_clock::now() - start);
}

}  // namespace

void add_sort(Program& program) {
  Command& command = program.add("sort", "Sort GraySort's 100-byte records, or make or check them");
  auto& flags = command.make<SortFlags>();
  command
      .arguments("PATH", flags.paths,
                 "IN, a file or a folder of them; then OUT, a new folder for part-00000 and so on")
      .require();
  command.option("--memory", as_size(flags.memory_bytes, sort::min_memory_bytes, 1024 * gib),
                 "The most that each process uses (default: 1GiB)");
  command.option("--generate", as_number(flags.generate, 0, sort::max_records - 1),
                 "Instead, make a folder of this many records");
  command.toggle("--ascii", flags.shape.ascii, "Make each record a line of text");
  command.toggle("--skewed", flags.shape.skewed, "Make most keys begin alike, and many equal");
  command.toggle("--verify", flags.verify,
                 "Instead, check the order of OUT, and that it has the count and checksum of IN");
  command.toggle("--json", flags.json, "Print JSON");
  flags.ranks.declare(command);
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_sort(flags); });
}

}  // namespace spate::cli
