// spate bench herd: prepares a dataset, releases the clients on it, and reports.
#include "cli/bench.h"
#include "cli/herd.h"
#include "cli/output.h"
#include "cli/volume.h"

namespace spate::cli {
namespace {

constexpr unsigned usual_herd_clients = 100;
constexpr uint64_t usual_dataset_files = 10'000;

// With a client that is gone again afterwards, threads and all.
Result<uint64_t> count_expired_leases(const client::Options& options) {
  const wire::StatusReplyT status =
      SPATE_TRY(SPATE_TRY(client::Client::connect(options))->status());
  for (const auto& counter : status.counters) {
    if (counter->name == "leases_expired") return counter->value;
  }
  return fail(EPROTO, "the cluster does not count expired leases");
}

Result<> print_herd(const BenchFlags& flags, const Herd& herd, const HerdOutcome& outcome,
                    bool sealed, uint64_t leases_expired) {
  const double seconds = to_seconds(outcome.reading);
  const double files_per_s = outcome.files == 0 ? 0 : static_cast<double>(outcome.files) / seconds;
  const std::string shown = join_path(flags.path, herd.dataset.name());
  if (flags.json) {
    JsonObject requests;
    requests.set("total", outcome.requests).set("most_by_a_client", outcome.most_requests);
    return print_json(JsonObject()
                          .set("workload", flags.workload)
                          .set("path", shown)
                          .set("sealed", sealed)
                          .set("clients", herd.clients)
                          .set("connect_seconds", to_seconds(outcome.connecting))
                          .set("seconds", seconds)
                          .set("files", outcome.files)
                          .set("files_per_s", files_per_s)
                          .set("first_file_us", latency_json(outcome.first_files))
                          .set("meta_requests", requests)
                          .set("failed_clients", outcome.failed_clients)
                          .set("leases_expired", leases_expired));
  }
  return print(
      fmt::format("herd: {} clients on {}, {}; connected in {:.2f} s\n"
                  "read             {} files in {:.2f} s, {:.0f} /s\n"
                  "first file, ms {}\n"
                  "meta requests    {}, and at most {} by one client\n"
                  "failed clients   {}\n"
                  "leases expired   {}\n",
                  herd.clients, displayed(shown), sealed ? "sealed" : "not sealed",
                  to_seconds(outcome.connecting), outcome.files, seconds, files_per_s,
                  latency_text(outcome.first_files), outcome.requests, outcome.most_requests,
                  outcome.failed_clients, leases_expired));
}

}  // namespace

Result<> run_herd_bench(const BenchFlags& flags) {
  const DirectPlace place = SPATE_TRY(find_bench_place(flags));
  const BenchDataset dataset(place.path, flags.files != 0 ? flags.files : usual_dataset_files,
                             flags.file_bytes);
  Herd herd{place.options, dataset, flags.clients != 0 ? flags.clients : usual_herd_clients,
            flags.reads, flags.hold};
  herd.options.io_threads = 1;
  herd.options.share_manifests = false;
  const bool sealed = SPATE_TRY(dataset.lay_out(*SPATE_TRY(client::Client::connect(herd.options))));
  report(fmt::format("{} stays for the next run, and can be sealed; `spate rm -r` removes it",
                     join_path(flags.path, dataset.name())));

  const uint64_t expired_before = SPATE_TRY(count_expired_leases(herd.options));
  const HerdOutcome outcome = SPATE_TRY(run_herd(herd));
  const uint64_t expired = SPATE_TRY(count_expired_leases(herd.options));
  // A server that was restarted counts from zero.
  SPATE_TRY(print_herd(flags, herd, outcome, sealed,
                       expired >= expired_before ? expired - expired_before : expired));
  if (outcome.failed_clients == 0) return {};
  return fail(EIO, "{} of {} clients failed; the first: {}", outcome.failed_clients, herd.clients,
              outcome.first_failure);
}

}  // namespace spate::cli
