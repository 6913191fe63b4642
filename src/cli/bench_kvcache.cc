// spate bench kvcache: batched gets, alone and then while puts keep the collection busy.
#include <atomic>
#include <cstring>
#include <thread>

#include "base/random.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "cli/bench.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "kvcache/cache.h"

namespace spate::cli {
namespace {

using kvcache::Count;
using std::chrono::steady_clock;

constexpr Duration usage_sample_interval = 100ms;
constexpr Duration put_interval = 20ms;
constexpr uint64_t max_batch_bytes = 256 * mib;
constexpr uint64_t max_gets_bytes = 8 * gib;
// A benchmark should show a slow node as slow, and not as misses.
constexpr Duration bench_cache_timeout = 30s;

struct CacheLoad {
  uint64_t value_bytes;
  uint64_t values;
  uint64_t batch;
  unsigned jobs;
  std::optional<Duration> duration;  // Without one, each value is got once.
};

struct CachePhase {
  void merge(const CachePhase& job) {
    hits += job.hits;
    misses += job.misses;
    latencies.merge(job.latencies);
  }

  double elapsed_s = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
  LatencyHistogram latencies;  // Of whole batches.
  uint64_t put_bytes = 0;
  uint64_t removals = 0;
  uint64_t least_used_bytes = UINT64_MAX;  // Once the cache has begun to evict.
  uint64_t most_used_bytes = 0;
};

uint64_t removals_in(const kvcache::Tally& tally) {
  return tally[Count::evictions] + tally[Count::expirations] + tally[Count::displaced];
}

class CacheBench {
 public:
  CacheBench(kvcache::Cache& cache, const CacheLoad& load) : cache_(cache), load_(load) {
    Random random(1);
    for (size_t at = 0; at < value_.size(); at += sizeof(uint64_t)) {
      const uint64_t word = random.next();
      std::memcpy(value_.data() + at, &word, std::min(sizeof word, value_.size() - at));
    }
  }

  // Puts those of the values to be got that the cache lacks.
  Result<> lay_out() {
    Progress progress("put");
    for (uint64_t first = 0; first < load_.values; first += load_.batch) {
      std::vector<std::string> keys =
          keys_from(0, first, std::min(load_.batch, load_.values - first));
      const std::vector<uint32_t> sizes = SPATE_TRY(cache_.sizes(views_of(keys)));
      if (std::ranges::count(sizes, 0U) > 0) SPATE_TRY(put(keys));
      progress.add_bytes(keys.size() * load_.value_bytes);
    }
    return {};
  }

  Result<CachePhase> measure(uint64_t put_bytes_per_s) {
    const uint64_t removed_before = removals_in(SPATE_TRY(cache_.stats()).tally);
    Progress progress("got");
    std::vector<Result<CachePhase>> jobs(load_.jobs);
    std::vector<std::thread> threads;
    next_value_ = 0;
    running_jobs_ = jobs.size();
    start_ = steady_clock::now();
    threads.reserve(jobs.size());
    for (Result<CachePhase>& job : jobs) {
      threads.push_back(start_thread("bench", [&] {
        job = keep_getting(progress);
        --running_jobs_;
      }));
    }
    Result<CachePhase> phase;
    if (put_bytes_per_s != 0) phase = keep_putting(put_bytes_per_s, removed_before);
    if (!phase) is_abandoned_ = true;
    for (std::thread& thread : threads) thread.join();

    CachePhase total = SPATE_TRY(std::move(phase));
    total.elapsed_s = to_seconds(steady_clock::now() - start_);
    for (Result<CachePhase>& job : jobs) total.merge(SPATE_TRY(std::move(job)));
    const uint64_t removed = removals_in(SPATE_TRY(cache_.stats()).tally);
    total.removals = removed - std::min(removed, removed_before);
    return total;
  }

 private:
  static std::vector<std::string_view> views_of(const std::vector<std::string>& keys) {
    return {keys.begin(), keys.end()};
  }

  // Series 0 is the values that are got, in a circle.
  std::vector<std::string> keys_from(uint64_t series, uint64_t first, uint64_t count) const {
    std::vector<std::string> keys;
    for (uint64_t i = first; i < first + count; ++i) {
      keys.push_back(fmt::format("spate bench {} {} {}", load_.value_bytes, series,
                                 series == 0 ? i % load_.values : i));
    }
    return keys;
  }

  Result<> put(const std::vector<std::string>& keys) {
    const std::vector<Result<>> outcomes =
        SPATE_TRY(cache_.put(views_of(keys), std::vector(keys.size(), value_)));
    for (const Result<>& outcome : outcomes) {
      if (!outcome) return fail_about("cannot put a value", outcome.error());
    }
    return {};
  }

  Result<CachePhase> keep_getting(Progress& progress) {
    std::vector<Buffer> buffers(load_.batch);
    for (Buffer& buffer : buffers) buffer = Buffer::allocate_pages(load_.value_bytes);
    CachePhase phase;
    while (!is_abandoned_) {
      const TimePoint began = steady_clock::now();
      const uint64_t first = next_value_.fetch_add(load_.batch);
      if (load_.duration ? began - start_ >= *load_.duration : first >= load_.values) break;
      const uint64_t count =
          load_.duration ? load_.batch : std::min(load_.batch, load_.values - first);
      const std::vector<uint32_t> lengths = SPATE_TRY(
          cache_.get(views_of(keys_from(0, first, count)), std::span(buffers).first(count)));
      phase.latencies.add(steady_clock::now() - began);
      const uint64_t hits = std::ranges::count(lengths, load_.value_bytes);
      phase.hits += hits;
      phase.misses += count - hits;
      progress.add_bytes(hits * load_.value_bytes);
    }
    return phase;
  }

  Result<CachePhase> keep_putting(uint64_t bytes_per_s, uint64_t removed_before) {
    const uint64_t series = unique_id();
    const uint64_t most = std::max<uint64_t>(max_batch_bytes / 4 / load_.value_bytes, 1);
    CachePhase phase;
    for (TimePoint next_sample = start_; running_jobs_ > 0;) {
      const TimePoint now = steady_clock::now();
      const auto due_bytes =
          static_cast<uint64_t>(to_seconds(now - start_) * static_cast<double>(bytes_per_s));
      const uint64_t done = phase.put_bytes / load_.value_bytes;
      const uint64_t count = std::min(due_bytes / load_.value_bytes - done, most);
      if (count > 0) SPATE_TRY(put(keys_from(series, done, count)));
      phase.put_bytes += count * load_.value_bytes;
      if (now >= next_sample) {
        next_sample = now + usage_sample_interval;
        const kvcache::Stats stats = SPATE_TRY(cache_.stats());
        const uint64_t used = stats.tally[Count::used_bytes] / stats.settings.replicas;
        phase.most_used_bytes = std::max(phase.most_used_bytes, used);
        if (removals_in(stats.tally) > removed_before) {
          phase.least_used_bytes = std::min(phase.least_used_bytes, used);
        }
      }
      std::this_thread::sleep_until(now + put_interval);
    }
    phase.least_used_bytes = std::min(phase.least_used_bytes, phase.most_used_bytes);
    return phase;
  }

  kvcache::Cache& cache_;
  const CacheLoad load_;
  const Buffer value_ = Buffer::allocate_pages(load_.value_bytes);
  TimePoint start_;
  std::atomic<uint64_t> next_value_ = 0;
  std::atomic<size_t> running_jobs_ = 0;
  std::atomic<bool> is_abandoned_ = false;
};

Result<CacheLoad> plan_cache_load(const BenchFlags& flags) {
  CacheLoad load{.value_bytes = flags.block_bytes != 0 ? flags.block_bytes : mib,
                 .jobs = flags.jobs != 0 ? flags.jobs : 2};
  if (load.value_bytes > std::min<uint64_t>(wire::max_cache_value_bytes, flags.size_bytes)) {
    return fail(misuse, "--block may be at most --size, and at most {}",
                format_size(wire::max_cache_value_bytes));
  }
  load.values = flags.size_bytes / load.value_bytes;
  load.batch =
      flags.depth != 0 ? flags.depth : std::min<uint64_t>(16, max_batch_bytes / load.value_bytes);
  if (load.batch * load.jobs * load.value_bytes > max_gets_bytes) {
    return fail(misuse, "--jobs, --depth and --block would need more than {} of buffers",
                format_size(max_gets_bytes));
  }
  if (flags.duration != Duration()) load.duration = flags.duration;
  if (flags.put_bytes_per_s != 0 && !load.duration)
    return fail(misuse, "--put-rate needs --seconds");
  return load;
}

double per_second(uint64_t count, const CachePhase& phase) {
  return static_cast<double>(count) / phase.elapsed_s;
}

JsonObject phase_json(const CachePhase& phase, const CacheLoad& load) {
  JsonObject object;
  object.set("seconds", phase.elapsed_s).set("hits", phase.hits).set("misses", phase.misses);
  object.set("bytes_per_s", per_second(phase.hits * load.value_bytes, phase));
  object.set("batch_latency_us", latency_json(phase.latencies));
  object.set("removals_per_s", per_second(phase.removals, phase));
  if (phase.put_bytes != 0) {
    object.set("put_bytes", phase.put_bytes).set("least_used_bytes", phase.least_used_bytes);
    object.set("most_used_bytes", phase.most_used_bytes);
  }
  return object;
}

std::string phase_text(std::string_view title, const CachePhase& phase, const CacheLoad& load) {
  const auto rate = [&](uint64_t bytes) {
    return format_size(static_cast<uint64_t>(per_second(bytes, phase)));
  };
  std::string text =
      fmt::format("{}: {}/s, {} hits and {} misses in {:.2f} s\n  batch latency (ms){}\n", title,
                  rate(phase.hits * load.value_bytes), phase.hits, phase.misses, phase.elapsed_s,
                  latency_text(phase.latencies));
  if (phase.put_bytes == 0) return text;
  return text + fmt::format("  put {} at {}/s; {:.0f} removals/s; the cache held {} to {}\n",
                            format_size(phase.put_bytes), rate(phase.put_bytes),
                            per_second(phase.removals, phase), format_size(phase.least_used_bytes),
                            format_size(phase.most_used_bytes));
}

Result<> measure_cache(client::Client& client, const std::string& name, const CacheLoad& load,
                       const BenchFlags& flags) {
  const auto cache = SPATE_TRY(kvcache::Cache::attach(client, name, bench_cache_timeout));
  CacheBench bench(*cache, load);
  SPATE_TRY(bench.lay_out());
  const CachePhase idle = SPATE_TRY(bench.measure(0));
  JsonObject object;
  object.set("workload", "kvcache").set("value_bytes", load.value_bytes).set("values", load.values);
  object.set("batch", load.batch).set("jobs", load.jobs).set("idle", phase_json(idle, load));
  if (!flags.json) SPATE_TRY(print(phase_text("gets", idle, load)));
  if (flags.put_bytes_per_s != 0) {
    const CachePhase busy = SPATE_TRY(bench.measure(flags.put_bytes_per_s));
    object.set("collecting", phase_json(busy, load));
    if (!flags.json) SPATE_TRY(print(phase_text("gets beside puts", busy, load)));
  }
  return flags.json ? print_json(object) : Result<>();
}

}  // namespace

Result<> run_kvcache_bench(const BenchFlags& flags) {
  const CacheLoad load = SPATE_TRY(plan_cache_load(flags));
  const std::unique_ptr<client::Client> client = SPATE_TRY(flags.cluster.connect());
  const bool is_scratch = flags.cache.empty();
  const std::string name =
      is_scratch ? fmt::format("spate-bench-{:016x}", unique_id()) : flags.cache;

  // The capacity of a cache that exists changes only if the user says so.
  kvcache::Settings settings{.capacity_bytes = flags.capacity_bytes};
  Result<> provided = kvcache::Cache::provide(*client, name, settings);
  if (!provided && provided.error().code == ENOENT) {
    settings.create = true;
    if (flags.capacity_bytes == 0) {
      settings.capacity_bytes = std::max(
          2 * load.values * round_up(load.value_bytes, Buffer::page_bytes), wire::min_cache_bytes);
    }
    // If this command is killed, its values go by themselves.
    if (is_scratch) settings.ttl = 1h + 2 * flags.duration;
    provided = kvcache::Cache::provide(*client, name, settings);
  }
  SPATE_TRY(std::move(provided));
  const Result<> measured = measure_cache(*client, name, load, flags);
  const Result<> dropped = is_scratch ? kvcache::Cache::drop(*client, name) : Result<>();
  return measured ? dropped : measured;
}

}  // namespace spate::cli
