// The workloads on one file: prepares a scratch file, runs a load on it through the C API, and
// reports.
#include <fmt/format.h>

#include <cerrno>

#include "base/text.h"
#include "cli/bench.h"
#include "cli/bench_load.h"
#include "cli/output.h"
#include "cli/places.h"

namespace spate::cli {
namespace {

constexpr uint64_t max_buffer_bytes = 4 * gib;
constexpr const char* scratch_name = "spate-bench.dat";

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

// A directory stands for a scratch file in it.
Target choose_target(spate_client* client, Target named) {
  spate_attributes attributes{.size = sizeof(spate_attributes)};
  if (spate_stat(client, named.path.c_str(), 0, &attributes) < 0 || !S_ISDIR(attributes.mode)) {
    return named;
  }
  return {join_path(named.path, scratch_name), join_path(named.shown, scratch_name)};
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

Result<Prepared> prepare(spate_client* client, const Target& target, const Load& load) {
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
    Progress progress("laid out");
    const Load layout{.writes = true,
                      .size_bytes = load.size_bytes,
                      .block_bytes = std::min(4 * mib, load.size_bytes),
                      .depth = 8,
                      .jobs = 1};
    SPATE_TRY(run_load(client, file.get(), layout, progress));
  }
  return Prepared{std::move(file), true};
}

Result<> print_results(const BenchFlags& flags, const Target& target, const Load& load,
                       const Measurement& measured) {
  const double seconds = to_seconds(measured.elapsed);
  const double bytes_per_s = static_cast<double>(measured.bytes) / seconds;
  const double operations_per_s = static_cast<double>(measured.latencies.count()) / seconds;
  const double gibs = static_cast<double>(measured.bytes) / gib;

  if (flags.json) {
    JsonObject cpu;
    cpu.set("process", measured.process_cpu_s / gibs).set("machine", measured.machine_cpu_s / gibs);
    return print_json(JsonObject()
                          .set("workload", flags.workload)
                          .set("path", target.shown)
                          .set("size_bytes", load.size_bytes)
                          .set("block_bytes", load.block_bytes)
                          .set("depth", load.depth)
                          .set("jobs", load.jobs)
                          .set("seconds", seconds)
                          .set("bytes", measured.bytes)
                          .set("operations", measured.latencies.count())
                          .set("bytes_per_s", bytes_per_s)
                          .set("operations_per_s", operations_per_s)
                          .set("latency_us", latency_json(measured.latencies))
                          .set("cpu_s_per_gib", cpu));
  }
  return print(fmt::format(
      "{}: {} in {:.2f} s, blocks of {}, depth {}, jobs {}\n"
      "throughput    {:.1f} MiB/s\n"
      "operations    {:.0f} /s\n"
      "latency, ms {}\n"
      "CPU, s/GiB    this process {:.2f}  whole machine {:.2f}\n",
      flags.workload, format_size(measured.bytes), seconds, format_size(load.block_bytes),
      load.depth, load.jobs, bytes_per_s / mib, operations_per_s, latency_text(measured.latencies),
      measured.process_cpu_s / gibs, measured.machine_cpu_s / gibs));
}

}  // namespace

Result<> run_file_bench(const BenchFlags& flags) {
  const Load load = SPATE_TRY(plan_load(flags));
  const BenchPlace place = SPATE_TRY(find_bench_place(flags));
  const ClientHandle client = SPATE_TRY(connect(place.options));
  const Target target = choose_target(client.get(), {place.path, flags.path});
  Prepared prepared = SPATE_TRY(prepare(client.get(), target, load));

  const Result<Measurement> measured = [&] {
    Progress progress(load.writes ? "wrote" : "read");
    return run_load(client.get(), prepared.file.get(), load, progress);
  }();
  if (prepared.ours) {
    report(fmt::format("{} stays for the next run; `spate rm` removes it", target.shown));
  }
  if (!measured) return fail_about(target.shown, measured.error());
  SPATE_TRY(from_api(spate_close(prepared.file.release())));
  return print_results(flags, target, load, *measured);
}

}  // namespace spate::cli
