// The workloads on files: each rank prepares a scratch file, and runs a load on it through the C
// API.
#include <fmt/format.h>

#include <cerrno>

#include "base/text.h"
#include "capi/handles.h"
#include "cli/bench.h"
#include "cli/bench_background.h"
#include "cli/bench_load.h"
#include "cli/bench_report.h"
#include "cli/output.h"
#include "io/address.h"
#include "wire/codec.h"

namespace spate::cli {
namespace {

constexpr uint64_t max_buffer_bytes = 4 * gib;
// What moves later counts as one last interval.
constexpr size_t max_intervals = 10'000;

using ClientHandle = std::unique_ptr<spate_client, decltype(&spate_disconnect)>;
using FileHandle = std::unique_ptr<spate_file, decltype(&spate_close)>;

struct Target {
  std::string path;
  std::string shown;
};

Result<Load> plan_load(const BenchFlags& flags) {
  const bool random = flags.workload.starts_with("rand");
  const uint64_t usual_block = random ? 4 * kib : mib;
  const unsigned usual_depth = random ? 128 : 16;
  Load load{.writes = flags.workload.ends_with("write"),
            .random = random,
            .size_bytes = flags.size_bytes,
            .block_bytes = flags.block_bytes != 0 ? flags.block_bytes
                                                  : std::min(usual_block, flags.size_bytes),
            .depth = flags.depth != 0 ? flags.depth : usual_depth,
            .jobs = std::max(flags.jobs, 1U)};
  if (flags.duration > 0s) load.duration = flags.duration;
  if (load.block_bytes > load.size_bytes) return fail(misuse, "--block is larger than --size");
  const uint64_t memory = round_up(load.block_bytes, Buffer::page_bytes) * load.depth * load.jobs;
  if (memory > max_buffer_bytes) {
    return fail(misuse, "--block, --depth and --jobs need {} of buffers, and the limit is {}",
                format_size(memory), format_size(max_buffer_bytes));
  }
  return load;
}

Result<ClientHandle> connect(const client::Options& settings) {
  const auto deadline_ms = std::chrono::ceil<std::chrono::milliseconds>(settings.deadline).count();
  const std::string cluster = fmt::format("{}", fmt::join(settings.meta_addresses, ","));
  const io::TransportWords transport = io::to_words(settings.transport);
  const spate_options options{
      .size = sizeof(spate_options),
      .cluster = cluster.c_str(),
      .key_file = settings.key_file.c_str(),
      .deadline_ms = static_cast<uint32_t>(std::min<int64_t>(deadline_ms, UINT32_MAX)),
      .transport = transport.mode.c_str(),
      .rdma_devices = transport.devices.c_str(),
      .rdma_provider = transport.provider.c_str()};
  spate_client* client = nullptr;
  SPATE_TRY(from_api(spate_connect(&options, &client)));
  return ClientHandle(client, spate_disconnect);
}

Result<FileHandle> open(spate_client* client, const Target& target, uint32_t flags) {
  spate_file* file = nullptr;
  SPATE_TRY(from_api(spate_open(client, target.path.c_str(), flags, 0644, &file)));
  return FileHandle(file, spate_close);
}

struct Targets {
  Target measured;
  Target background;
  // Empty if this process is on its own.
  std::string team_folder;
};

// A directory stands for scratch files in it. Ranks work together only there.
Targets choose_targets(spate_client* client, const Target& named, const client::Rank& rank) {
  spate_attributes attributes{.size = sizeof(spate_attributes)};
  const bool is_directory =
      spate_stat(client, named.path.c_str(), 0, &attributes) == 0 && S_ISDIR(attributes.mode);
  const auto with = [&](const std::string& ending) -> Target {
    if (!is_directory) return {named.path + ending, named.shown + ending};
    return {join_path(named.path, "spate-bench" + ending),
            join_path(named.shown, "spate-bench" + ending)};
  };
  const std::string own = rank.leads() ? "" : fmt::format("-{}", rank.index);
  return {.measured = is_directory ? with(own + ".dat") : named,
          .background = with("-background" + own + ".dat"),
          .team_folder = is_directory && rank.count > 1 ? with(".ranks").path : ""};
}

struct Existing {
  uint64_t length = 0;
  bool ours = false;
};

Result<std::optional<Existing>> inspect(spate_client* client, const Target& target) {
  const Result<FileHandle> file = open(client, target, SPATE_READ);
  if (!file && file.error().code == ENOENT) return std::nullopt;
  if (!file) return fail(file.error());
  spate_attributes attributes{.size = sizeof(spate_attributes)};
  SPATE_TRY(from_api(spate_fstat(file->get(), &attributes)));
  std::string start(bench_mark.size(), '\0');
  SPATE_TRY(from_api(spate_pread(file->get(), start.data(), start.size(), 0)));
  return Existing{attributes.length, start == bench_mark};
}

struct Prepared {
  FileHandle file;
  bool ours = false;
};

Result<Prepared> prepare(spate_client* client, const Target& target, const Load& load,
                         client::Team& team) {
  const std::optional<Existing> existing = SPATE_TRY(inspect(client, target));
  const bool fills = load.writes && !load.random;
  const bool usable = existing && existing->length >= load.size_bytes && !fills;
  if (usable && !load.writes) {
    return Prepared{SPATE_TRY(open(client, target, SPATE_READ)), existing->ours};
  }
  if (existing && !existing->ours) {
    return fail(EEXIST, "{} was not made by `spate bench`, which will not write to it; {}",
                target.shown,
                load.writes ? "choose another --path"
                            : fmt::format("it holds {} bytes, so lower --size", existing->length));
  }
  uint32_t flags = SPATE_READ | SPATE_WRITE;
  if (!usable) flags |= existing ? SPATE_TRUNCATE : SPATE_CREATE | SPATE_EXCLUSIVE;
  FileHandle file = SPATE_TRY(open(client, target, flags));
  if (usable) return Prepared{std::move(file), true};

  // First, so that an interrupted run leaves a file that the next one recognises.
  SPATE_TRY(from_api(spate_pwrite(file.get(), bench_mark.data(), bench_mark.size(), 0)));
  if (!fills) {
    const Load layout{.writes = true,
                      .size_bytes = load.size_bytes,
                      .block_bytes = std::min(4 * mib, load.size_bytes),
                      .depth = 8,
                      .jobs = 1};
    SPATE_TRY(run_load(client, file.get(), layout, progress_verb(team.rank(), "laid out"),
                       {.check = [&] { return team.check(); }}));
  }
  return Prepared{std::move(file), true};
}

// One rank's part in a benchmark.
class RankRun {
 public:
  RankRun(const BenchFlags& flags, const Load& load, spate_client* client, client::Team& team)
      : flags_(flags), load_(load), client_(client), team_(team) {}

  Duration interval() const { return flags_.interval > 0s ? flags_.interval : 1s; }

  Result<wire::BenchReportT> run(const Targets& targets) {
    Prepared prepared = SPATE_TRY(prepare(client_, targets.measured, load_, team_));
    if (flags_.background_bytes_per_s != 0) {
      const Load writes{.writes = true, .size_bytes = load_.size_bytes};
      background_file_ = SPATE_TRY(prepare(client_, targets.background, writes, team_)).file;
      writer_.emplace(background_file_.get(), load_.size_bytes, flags_.background_bytes_per_s);
    }

    const Result<Measurement> measured =
        run_load(client_, prepared.file.get(), load_,
                 progress_verb(team_.rank(), load_.writes ? "wrote" : "read"),
                 {.on_ready = [this] { return start_together(); },
                  .check = [this] { return team_.check(); },
                  .interval = interval(),
                  .on_interval =
                      [this](uint64_t bytes) {
                        if (report_.intervals.size() + 1 < max_intervals) end_interval(bytes);
                      }});
    if (measured) end_interval(measured->bytes);
    if (prepared.ours && team_.rank().leads()) {
      const bool has_others = team_.rank().count > 1;
      report(fmt::format("{} stays for the next run{}; `spate rm` removes it",
                         targets.measured.shown, has_others ? ", as does each other rank's" : ""));
    }
    if (writer_) SPATE_TRY(end_background(targets.background));
    if (!measured) return fail_about(targets.measured.shown, measured.error());
    SPATE_TRY(from_api(spate_close(prepared.file.release())));

    report_.host = io::host_name();
    report_.elapsed_ns = measured->elapsed.count();
    report_.process_cpu_s = measured->process_cpu_s;
    report_.machine_cpu_s = measured->machine_cpu_s;
    report_.latency_buckets = measured->latencies.buckets();
    report_.max_latency_ns = measured->latencies.percentile(1).count();
    return std::move(report_);
  }

 private:
  Result<> start_together() {
    // Ranks that have waited long are slow to notice. They are not, the second time.
    SPATE_TRY(team_.barrier());
    SPATE_TRY(team_.barrier());
    traffic_ = client_->library->traffic();
    if (writer_) writer_->start();
    return {};
  }

  void end_interval(uint64_t bytes) {
    auto& interval = *report_.intervals.emplace_back(std::make_unique<wire::BenchIntervalT>());
    const uint64_t background_bytes = writer_ ? writer_->bytes() : 0;
    interval.bytes = bytes - std::exchange(report_.bytes, bytes);
    interval.background_bytes =
        background_bytes - std::exchange(report_.background_bytes, background_bytes);
    for (const auto& [node, now] : client_->library->traffic()) {
      const client::NodeTraffic before = std::exchange(traffic_[node], now);
      interval.nodes.emplace_back(now.read_bytes - before.read_bytes,
                                  now.written_bytes - before.written_bytes, node);
    }
  }

  Result<> end_background(const Target& target) {
    const Result<> written = writer_ ? writer_->stop() : Result<>();
    SPATE_TRY(from_api(spate_unlink(client_, target.path.c_str())));
    return written ? written : fail_about(target.shown, written.error());
  }

  const BenchFlags& flags_;
  const Load& load_;
  spate_client* const client_;
  client::Team& team_;
  FileHandle background_file_{nullptr, spate_close};
  std::optional<BackgroundWriter> writer_;
  client::TrafficByNode traffic_;
  wire::BenchReportT report_;
};

}  // namespace

Result<> run_file_bench(const BenchFlags& flags) {
  const Load load = SPATE_TRY(plan_load(flags));
  client::Rank rank = SPATE_TRY(flags.ranks.find());
  DirectPlace place = SPATE_TRY(find_bench_place(flags));
  const ClientHandle client = SPATE_TRY(connect(place.options));
  const Targets targets = choose_targets(client.get(), {place.path, flags.path}, rank);
  if (targets.team_folder.empty() && rank.count > 1) {
    if (flags.ranks.ranks != RankFlags::unset) {
      return fail(misuse, "each rank has a file of its own, so --path must be a directory");
    }
    rank = {};
  }

  // The team has a client of its own, whose traffic is not counted and whose lease is short.
  place.options.lease = client::Team::lease;
  const auto messenger =
      rank.count > 1 ? SPATE_TRY(client::Client::connect(place.options)) : nullptr;
  client::Team::Options options =
      messenger ? team_options(rank, place.options) : client::Team::Options{};
  options.folder = targets.team_folder;
  options.purpose = fmt::format("{} {} bytes in blocks of {}, for {:g} s in steps of {:g} s",
                                flags.workload, load.size_bytes, load.block_bytes,
                                to_seconds(flags.duration), to_seconds(flags.interval));

  std::optional<BenchTotals> totals;
  SPATE_TRY(client::Team::work_together(
      messenger ? *messenger : *client->library, options, [&](client::Team& team) -> Result<> {
        RankRun run(flags, load, client.get(), team);
        BenchTotals& sum = totals.emplace(run.interval());
        const Buffer own = wire::encode(SPATE_TRY(run.run(targets)));
        return team.gather(own.view(), [&](std::string_view message) -> Result<> {
          sum.add(SPATE_TRY(wire::decode<wire::BenchReportT>(Buffer::copy_of(message).span())));
          return {};
        });
      }));
  if (!rank.leads() || !totals) return {};
  if (!flags.json) return print(totals->text(flags, load));
  return print_json(totals->json(flags, targets.measured.shown, load, *client->library->routing()));
}

}  // namespace spate::cli
