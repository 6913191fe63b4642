#include "cli/bench_load.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <future>
#include <numeric>

#include "base/buffer.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "cli/output.h"
#include "cli/progress.h"

namespace spate::cli {
namespace {

using std::chrono::steady_clock;

double process_cpu_seconds() {
  return static_cast<double>(std::clock()) / static_cast<double>(CLOCKS_PER_SEC);
}

// Zero if /proc is not there.
double machine_cpu_seconds() {
  std::ifstream totals("/proc/stat");
  std::string label;
  uint64_t user = 0, nice = 0, system = 0, idle = 0, io_wait = 0, hard_irq = 0, soft_irq = 0;
  totals >> label >> user >> nice >> system >> idle >> io_wait >> hard_irq >> soft_irq;
  return static_cast<double>(user + nice + system + hard_irq + soft_irq) /
         static_cast<double>(sysconf(_SC_CLK_TCK));
}

// Hands out the operations to all the jobs, so that together they go through the file in order.
struct Schedule {
  std::atomic<uint64_t> next = 0;
  std::atomic<uint64_t> moved_bytes = 0;
  std::atomic<bool> abandoned = false;
  uint64_t end = UINT64_MAX;
  TimePoint deadline = TimePoint::max();
};

uint64_t block_count(const Load& load) {
  if (load.random) return load.size_bytes / load.block_bytes;
  return round_up(load.size_bytes, load.block_bytes) / load.block_bytes;
}

// One thread's queue and buffers. A request's tag is the number of its buffer.
class Job {
 public:
  Job(spate_file* file, const Load& load)
      : file_(file),
        load_(load),
        stride_(round_up(load.block_bytes, Buffer::page_bytes)),
        // For reads too, so that no page fault is timed.
        memory_(make_bench_blocks(load.depth, load.block_bytes)),
        slots_(load.depth),
        idle_(load.depth) {
    std::iota(idle_.begin(), idle_.end(), 0);
  }

  Result<> run(spate_client* client, Schedule& schedule, Progress& progress) {
    spate_queue* created = nullptr;
    SPATE_TRY(from_api(spate_queue_create(client, load_.depth, &created)));
    const std::unique_ptr<spate_queue, decltype(&spate_queue_destroy)> queue(created,
                                                                             spate_queue_destroy);
    while (true) {
      SPATE_TRY(submit(queue.get(), schedule));
      if (idle_.size() == load_.depth) return {};
      const uint64_t moved = SPATE_TRY(reap(queue.get()));
      schedule.moved_bytes += moved;
      progress.add_bytes(moved);
    }
  }

  // As an application that cares for speed would. Without it, the load is merely copied.
  Result<> register_memory(spate_client* client) {
    SPATE_TRY(from_api(spate_register_memory(client, memory_.data(), memory_.size())));
    registration_ = {memory_.data(),
                     [client](void* start) { spate_unregister_memory(client, start); }};
    return {};
  }

  uint64_t bytes() const { return bytes_; }
  const LatencyHistogram& latencies() const { return latencies_; }

 private:
  struct Slot {
    TimePoint submitted;
    uint64_t length = 0;
  };

  std::byte* buffer(size_t slot) const { return memory_.data() + slot * stride_; }

  Result<> submit(spate_queue* queue, Schedule& schedule) {
    const TimePoint now = steady_clock::now();
    if (schedule.abandoned || (now >= schedule.deadline && bytes_ > 0)) return {};
    const uint64_t blocks = block_count(load_);
    requests_.clear();
    for (uint64_t turn = schedule.next.fetch_add(idle_.size());
         turn < schedule.end && !idle_.empty(); ++turn) {
      const size_t slot = idle_.back();
      idle_.pop_back();
      const uint64_t offset =
          (load_.random ? random_.below(blocks) : turn % blocks) * load_.block_bytes;
      slots_[slot] = {now, std::min(load_.block_bytes, load_.size_bytes - offset)};
      requests_.push_back({.file = file_,
                           .buffer = buffer(slot),
                           .length = slots_[slot].length,
                           .offset = offset,
                           .tag = slot,
                           .operation = load_.writes ? SPATE_WRITE : SPATE_READ});
    }
    const uint64_t accepted = SPATE_TRY(from_api(
        spate_queue_submit(queue, requests_.data(), requests_.size(), sizeof(spate_request))));
    SPATE_CHECK(accepted == requests_.size());
    return {};
  }

  // Gives the number of bytes that were moved.
  Result<uint64_t> reap(spate_queue* queue) {
    // Small requests are cheap only in batches; the rest of the queue keeps the disks busy.
    const size_t batch = std::min<size_t>(load_.depth / 4, mib / load_.block_bytes);
    const size_t least = std::clamp<size_t>(batch, 1, load_.depth - idle_.size());
    completions_.resize(load_.depth);
    const uint64_t count = SPATE_TRY(from_api(spate_queue_reap(
        queue, completions_.data(), least, completions_.size(), -1, sizeof(spate_completion))));
    const TimePoint now = steady_clock::now();
    uint64_t moved = 0;
    for (const spate_completion& done : std::span(completions_).first(count)) {
      if (done.result < 0) return fail(Error{static_cast<int>(-done.result), done.message});
      const Slot& slot = slots_[done.tag];
      if (std::cmp_not_equal(done.result, slot.length)) {
        return fail(EIO, "the file was cut short during the run");
      }
      latencies_.add(now - slot.submitted);
      moved += slot.length;
      idle_.push_back(done.tag);
    }
    bytes_ += moved;
    return moved;
  }

  spate_file* file_;
  const Load& load_;
  size_t stride_;
  Buffer memory_;
  std::shared_ptr<void> registration_;
  Random random_{unique_id()};
  std::vector<Slot> slots_;
  std::vector<size_t> idle_;
  std::vector<spate_request> requests_;
  std::vector<spate_completion> completions_;
  uint64_t bytes_ = 0;
  LatencyHistogram latencies_;
};

using Ending = std::shared_future<TimePoint>;

void sample_until(const Ending& ended, TimePoint start, const Schedule& schedule,
                  const LoadWatch& watch) {
  // The requests that drain after the deadline belong to the last interval.
  for (TimePoint end = start + watch.interval;
       end < schedule.deadline && ended.wait_until(end) == std::future_status::timeout;
       end += watch.interval) {
    watch.on_interval(schedule.moved_bytes);
  }
}

Result<> check_until(const Ending& ended, const LoadWatch& watch) {
  while (ended.wait_for(200ms) == std::future_status::timeout) SPATE_TRY(watch.check());
  return {};
}

}  // namespace

Buffer make_bench_blocks(size_t count, size_t block_bytes) {
  const size_t stride = round_up(block_bytes, Buffer::page_bytes);
  Buffer memory = Buffer::allocate_pages(count * stride);
  Random random(unique_id());
  for (size_t offset = 0; offset < memory.size(); offset += sizeof(uint64_t)) {
    const uint64_t noise = random.next();
    std::memcpy(memory.data() + offset, &noise, sizeof noise);
  }
  for (size_t block = 0; block < count; ++block) {
    std::memcpy(memory.data() + block * stride, bench_mark.data(), bench_mark.size());
  }
  return memory;
}

Result<uint64_t> from_api(int64_t result) {
  if (result < 0) return fail(Error{static_cast<int>(-result), spate_last_error()});
  return static_cast<uint64_t>(result);
}

Result<Measurement> run_load(spate_client* client, spate_file* file, const Load& load,
                             const std::string& verb, const LoadWatch& watch) {
  std::vector<Job> jobs;
  jobs.reserve(load.jobs);
  while (jobs.size() < load.jobs) jobs.emplace_back(file, load);
  for (Job& job : jobs) {
    const Result<> registered = job.register_memory(client);
    if (!registered && registered.error().code != ENOMEM) return fail(registered.error());
    if (!registered) report(registered.error().message);
  }
  std::vector<Result<>> outcomes(load.jobs);
  SPATE_TRY(watch.on_ready());
  Progress progress(verb);

  const double process_cpu_before = process_cpu_seconds();
  const double machine_cpu_before = machine_cpu_seconds();
  const TimePoint start = steady_clock::now();
  Schedule schedule;
  if (load.duration) {
    schedule.deadline = start + *load.duration;
  } else {
    schedule.end = block_count(load);
  }
  std::atomic<size_t> running = load.jobs;
  std::promise<TimePoint> ending;
  const Ending ended = ending.get_future();
  std::vector<std::thread> threads;
  threads.reserve(load.jobs + 1);
  for (size_t job = 0; job < load.jobs; ++job) {
    threads.push_back(start_thread("bench", [&, job] {
      outcomes[job] = jobs[job].run(client, schedule, progress);
      if (!outcomes[job]) schedule.abandoned = true;
      if (--running == 0) ending.set_value(steady_clock::now());
    }));
  }
  threads.push_back(
      start_thread("bench-sampler", [&, ended] { sample_until(ended, start, schedule, watch); }));
  const Result<> watched = check_until(ended, watch);
  schedule.abandoned = true;
  for (std::thread& thread : threads) thread.join();

  Measurement total{.elapsed = ended.get() - start,
                    .process_cpu_s = process_cpu_seconds() - process_cpu_before,
                    .machine_cpu_s = machine_cpu_seconds() - machine_cpu_before};
  for (const Result<>& outcome : outcomes) SPATE_TRY(outcome);
  SPATE_TRY(watched);
  for (const Job& job : jobs) {
    total.bytes += job.bytes();
    total.latencies.merge(job.latencies());
  }
  return total;
}

}  // namespace spate::cli
