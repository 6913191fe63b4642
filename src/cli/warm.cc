// spate warm: loads files from their buckets, and into this machine's cache, ahead of a job.
#include "bucket/warm.h"

#include "base/text.h"
#include "cli/bucket_progress.h"
#include "cli/cluster_file.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/places.h"
#include "client/context.h"

namespace spate::cli {
namespace {

struct WarmFlags {
  ClusterFlags cluster;
  std::string path;
  unsigned jobs = 64;
  bool json = false;
};

Result<> run_warm(const WarmFlags& flags) {
  DirectPlace place = SPATE_TRY(find_direct_place(flags.cluster, flags.path, /*to_change=*/false));
  client::CacheOptions& cache = place.options.cache;
  cache.group.clear();  // Every block is for this machine.
  const auto client = SPATE_TRY(client::Client::connect(place.options));
  const client::PeerCache* kept = client->context().cache.get();
  if (!cache.folder.empty() && kept == nullptr)
    return fail(EIO, "there can be no cache in {}", cache.folder);
  BucketProgress progress;
  const bucket::Job job{*client, client::this_process(), progress};
  const wire::InodeT top =
      SPATE_TRY(about(flags.path, client->stat(job.caller, {.path = place.path}, true)));

  bucket::Warmed total;
  SPATE_TRY(bucket::warm(job, top, {flags.path, flags.jobs, /*enters_links=*/true}, total));
  Result<> outcome = progress.finish();
  if (total.uncached_files > 0) {
    report(fmt::format("{} files are neither sealed nor in a bucket, and so are not cached",
                       total.uncached_files.load()));
  }
  if (kept != nullptr && total.bytes > kept->size_bytes()) {
    report(fmt::format("--cache-size is {}, so only part of it is cached",
                       format_size(kept->size_bytes())));
  }
  if (client->cache_counters().disk_errors > 0)
    outcome = fail(EIO, "the cache in {} has failed", cache.folder);
  SPATE_TRY(flags.json
                ? print_json(JsonObject()
                                 .set("files", total.files.load())
                                 .set("bytes", total.bytes.load())
                                 .set("fetched_bytes", total.fetched_bytes.load())
                                 .set("failures", progress.failures()))
                : print(fmt::format("warmed {} files ({}), fetching {}\n", total.files.load(),
                                    format_size(total.bytes), format_size(total.fetched_bytes))));
  return outcome;
}

}  // namespace

void add_warm(Program& program) {
  Command& command =
      program.add("warm", "Load files from their buckets, or into a local cache, ahead of a job");
  auto& flags = command.make<WarmFlags>();
  command.argument("PATH", flags.path, "A directory or a file").require();
  command.option("--jobs", as_number(flags.jobs, 1, 1024), "Files at a time (default: 64)");
  command.toggle("--json", flags.json, "Print JSON");
  flags.cluster.declare(command);
  flags.cluster.declare_cache(command);
  command.on_run([&flags] { return run_warm(flags); });
}

}  // namespace spate::cli
