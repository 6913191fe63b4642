// spate bench metadata: the rate of each operation on names, over empty files in one directory.
#include "base/random.h"
#include "cli/bench.h"
#include "cli/bench_dataset.h"
#include "cli/cluster_file.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/volume.h"
#include "io/clock.h"

namespace spate::cli {
namespace {

constexpr uint64_t usual_metadata_files = 10'000;
constexpr unsigned usual_metadata_jobs = 32;
constexpr unsigned max_metadata_threads = 4096;

struct Phase {
  std::string name;
  uint64_t operations = 0;
  Duration elapsed{};
  LatencyHistogram latencies;

  double per_second() const { return static_cast<double>(operations) / to_seconds(elapsed); }
};

class MetadataRun {
 public:
  MetadataRun(std::span<const std::unique_ptr<client::Client>> clients, unsigned jobs,
              InodeId directory, uint64_t files)
      : clients_(clients), threads_(clients.size() * jobs), directory_(directory), files_(files) {}

  Result<std::vector<Phase>> run() {
    using client::Client;
    SPATE_TRY(each_file("create", [&](Client& client, uint64_t n) {
      return client.open(caller_, named("f", n),
                         {.write = true, .create = true, .exclusive = true});
    }));
    SPATE_TRY(each_file(
        "stat", [&](Client& client, uint64_t n) { return client.stat(caller_, any(n), false); }));
    SPATE_TRY(each_file("open", [&](Client& client, uint64_t n) {
      return client.open(caller_, any(n), {.read = true});
    }));
    SPATE_TRY(list());
    SPATE_TRY(each_file("rename", [&](Client& client, uint64_t n) {
      return client.rename(caller_, named("f", n), named("g", n), client::Rename::no_replace);
    }));
    SPATE_TRY(each_file("remove", [&](Client& client, uint64_t n) {
      return client.unlink(caller_, named("g", n));
    }));
    return std::move(phases_);
  }

 private:
  client::Location named(std::string_view prefix, uint64_t number) const {
    return {directory_, fmt::format("{}{}", prefix, number)};
  }

  client::Location any(uint64_t turn) const { return named("f", mix64(turn) % files_); }

  template <class Operation>
  Result<> each_file(const std::string& name, Operation operation) {
    Progress progress(name + ":");
    std::vector<LatencyHistogram> latencies(threads_);
    const TimePoint start = clock_.now();
    SPATE_TRY(for_each_number(files_, threads_, [&](unsigned thread, uint64_t n) -> Result<> {
      const TimePoint began = clock_.now();
      SPATE_TRY(operation(*clients_[thread % clients_.size()], n));
      latencies[thread].add(clock_.now() - began);
      progress.add_file();
      return {};
    }));
    Phase& phase = phases_.emplace_back(name, files_, clock_.now() - start);
    for (const LatencyHistogram& part : latencies) phase.latencies.merge(part);
    return {};
  }

  // By one reader. The operations are entries, and the latencies those of pages.
  Result<> list() {
    Progress progress("list:");
    Phase& phase = phases_.emplace_back("list");
    std::string after;
    for (bool more = true; more;) {
      const TimePoint began = clock_.now();
      const wire::ListReplyT page = SPATE_TRY(clients_.front()->list(caller_, directory_, after));
      const Duration took = clock_.now() - began;
      phase.latencies.add(took);
      phase.elapsed += took;
      for (size_t i = 0; i < page.entries.size(); ++i, ++phase.operations) progress.add_file();
      more = page.more && !page.entries.empty();
      if (more) after = page.entries.back()->name;
    }
    if (phase.operations == files_) return {};
    return fail(EIO, "the listing has {} of the {} files", phase.operations, files_);
  }

  const std::span<const std::unique_ptr<client::Client>> clients_;
  const unsigned threads_;
  const InodeId directory_;
  const uint64_t files_;
  const wire::CallerT caller_ = client::this_process();
  const io::Clock clock_;
  std::vector<Phase> phases_;
};

Result<> print_phases(const BenchFlags& flags, const std::vector<Phase>& phases) {
  JsonObject by_name;
  std::string text = fmt::format("{:8}{:>12}  LATENCY, MS\n", "", "PER SECOND");
  for (const Phase& phase : phases) {
    by_name.set(phase.name, JsonObject()
                                .set("operations", phase.operations)
                                .set("operations_per_s", phase.per_second())
                                .set("latency_us", latency_json(phase.latencies)));
    text += fmt::format("{:8}{:>12.0f}{}\n", phase.name, phase.per_second(),
                        latency_text(phase.latencies));
  }
  if (!flags.json) return print(text);
  return print_json(JsonObject().set("workload", flags.workload).set("phases", by_name));
}

}  // namespace

Result<> run_metadata_bench(const BenchFlags& flags) {
  const unsigned jobs = flags.jobs != 0 ? flags.jobs : usual_metadata_jobs;
  std::vector<std::unique_ptr<client::Client>> clients(std::max(flags.clients, 1U));
  if (clients.size() * jobs > max_metadata_threads) {
    return fail(misuse, "--clients times --jobs may be {} at most", max_metadata_threads);
  }
  const DirectPlace place = SPATE_TRY(find_bench_place(flags));
  for (auto& client : clients) client = SPATE_TRY(client::Client::connect(place.options));

  const wire::CallerT caller = client::this_process();
  const std::string name = fmt::format("spate-bench-{:x}", unique_id());
  const client::Location scratch{.path = join_path(place.path, name)};
  const wire::InodeT directory =
      SPATE_TRY(about(flags.path, clients.front()->make_directory(caller, scratch, 0755)));
  const Result<std::vector<Phase>> phases =
      MetadataRun(clients, jobs, directory.id,
                  flags.files != 0 ? flags.files : usual_metadata_files)
          .run();
  if (!phases) return fail_about(join_path(flags.path, name), phases.error());
  SPATE_TRY(clients.front()->remove_directory(caller, scratch));
  return print_phases(flags, *phases);
}

}  // namespace spate::cli
