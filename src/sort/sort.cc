// The first phase groups each run of the input by partition, and writes it to its rank's spill
// file, after an index. The second gathers a partition from all the runs, and sorts it. So all
// writes are long and in order, however many partitions there are.
#include "sort/sort.h"

#include <algorithm>
#include <cerrno>
#include <numeric>

#include "base/random.h"
#include "sort/input.h"
#include "sort/output.h"
#include "sort/plan.h"

namespace spate::sort {
namespace {

// One partition's records in one run: two neighbours in that run's index.
struct Share {
  uint32_t start = 0;
  uint32_t end = 0;
};

struct Lane {
  explicit Lane(uint64_t records)
      : memory(Buffer::allocate_pages(records * record_bytes)), arranger(records) {}

  Buffer memory;
  Arranger arranger;
  uint64_t sorted_records = 0;
};

class Sorter {
 public:
  Sorter(Job& job, client::Team& team, const Plan& plan, const Input& input, Output& output)
      : job_(job), team_(team), plan_(plan), input_(input), output_(output) {}

  Result<> run() {
    SPATE_TRY(output_.begin(team_));
    job_.observer.on_step("sampled");
    SPATE_TRY(agree_on_splitters());
    while (lanes_.size() < lanes) lanes_.emplace_back(plan_.lane_records);

    job_.observer.on_step("partitioned");
    spills_.resize(std::min<uint64_t>(team_.rank().count, plan_.runs));
    if (const uint32_t own = team_.rank().index; own < spills_.size()) {
      SPATE_TRY(open_spill(own, {.write = true, .create = true, .exclusive = true}));
    }
    SPATE_TRY(share_out(team_, plan_.runs, std::bind_front(&Sorter::partition_run, this)));
    SPATE_TRY(team_.barrier());

    job_.observer.on_step("sorted");
    for (size_t rank = 0; rank < spills_.size(); ++rank)
      SPATE_TRY(open_spill(rank, {.read = true}));
    SPATE_TRY(share_out(team_, plan_.partitions, std::bind_front(&Sorter::sort_partition, this)));
    SPATE_TRY(check_count());
    return output_.publish(team_, [this] { return input_.check_unchanged(job_); });
  }

 private:
  // One record from each of so many equal stretches, drawn so that no input can be unlucky twice.
  Result<std::vector<Ordinal>> draw_sample() const {
    const client::Rank& rank = team_.rank();
    const uint64_t first = plan_.samples * rank.index / rank.count;
    std::vector<Ordinal> sample(plan_.samples * (rank.index + 1) / rank.count - first);
    std::vector<uint64_t> positions(sample.size());
    const auto stretch_start = [&](uint64_t i) {
      return static_cast<uint64_t>(Ordinal{plan_.records} * (first + i) / plan_.samples);
    };
    Transfers transfers(team_, plan_.window_bytes);
    Input::Reader reader(job_, input_, transfers);
    Random random(unique_id());
    for (size_t i = 0; i < sample.size(); ++i) {
      positions[i] = stretch_start(i) + random.below(stretch_start(i + 1) - stretch_start(i));
      SPATE_TRY(reader.read(positions[i], std::as_writable_bytes(std::span(&sample[i], 1))));
      job_.observer.on_bytes(record_bytes);
    }
    SPATE_TRY(transfers.finish());
    for (size_t i = 0; i < sample.size(); ++i) {
      sample[i] = ordinal_of(reinterpret_cast<const std::byte*>(&sample[i]), positions[i]);
    }
    return sample;
  }

  Result<> agree_on_splitters() {
    std::vector<Ordinal> all;
    if (team_.rank().leads()) all.reserve(plan_.samples);
    SPATE_TRY(team_.gather(to_message<Ordinal>(SPATE_TRY(draw_sample())),
                           [&](auto message) { return append_from_message(message, all); }));
    if (team_.rank().leads()) all = choose_splitters(std::move(all), plan_.partitions);
    return append_from_message(SPATE_TRY(team_.broadcast(to_message<Ordinal>(all))), splitters_);
  }

  Result<> open_spill(size_t rank, client::OpenOptions options) {
    const std::string name = fmt::format("spill-{}", rank);
    spills_[rank] = SPATE_TRY(
        open_file(job_, {team_.workspace(), name}, team_.workspace_path() + '/' + name, options));
    return {};
  }

  const OpenFile& spill_of(uint64_t run) const { return spills_[run % team_.rank().count]; }
  uint64_t index_bytes() const { return (plan_.partitions + 1) * sizeof(uint32_t); }
  uint64_t offset_of(uint64_t run) const {
    return run / team_.rank().count *
           round_up(index_bytes() + plan_.run_records * record_bytes, mib);
  }

  Result<> partition_run(unsigned lane_number, uint64_t run) {
    Lane& lane = lanes_[lane_number];
    const uint64_t first = run * plan_.run_records;
    const std::span<std::byte> records =
        lane.memory.span().first(std::min(plan_.run_records, plan_.records - first) * record_bytes);
    Transfers transfers(team_, plan_.window_bytes);
    SPATE_TRY(Input::Reader(job_, input_, transfers).read(first, records));
    SPATE_TRY(transfers.finish());

    lane.arranger.group(records, first, splitters_);
    Appender spill(transfers, job_.observer, spill_of(run), offset_of(run));
    SPATE_TRY(spill.add(std::as_bytes(lane.arranger.bounds())));
    SPATE_TRY(spill.add_records(records, lane.arranger.order()));
    return spill.finish();
  }

  // In the order of the input.
  Result<std::span<std::byte>> load_partition(uint64_t partition, std::span<std::byte> room) const {
    std::vector<Share> shares(plan_.runs);
    Transfers transfers(team_, plan_.window_bytes);
    for (uint64_t run = 0; run < plan_.runs; ++run) {
      SPATE_TRY(transfers.read(spill_of(run), offset_of(run) + partition * sizeof(uint32_t),
                               std::as_writable_bytes(std::span(&shares[run], 1))));
    }
    SPATE_TRY(transfers.finish());

    size_t filled = 0;
    for (uint64_t run = 0; run < plan_.runs; ++run) {
      const auto [start, end] = shares[run];
      const size_t size = (end - start) * record_bytes;
      if (size > room.size() - filled) {
        return fail(EAGAIN, "by rare chance, the sample made a partition too large; sort again");
      }
      SPATE_TRY(transfers.read(spill_of(run), offset_of(run) + index_bytes() + start * record_bytes,
                               room.subspan(filled, size)));
      filled += size;
    }
    SPATE_TRY(transfers.finish());
    return room.first(filled);
  }

  Result<> sort_partition(unsigned lane_number, uint64_t partition) {
    Lane& lane = lanes_[lane_number];
    const std::span<std::byte> records = SPATE_TRY(load_partition(partition, lane.memory.span()));
    lane.arranger.sort(records);
    lane.sorted_records += lane.arranger.order().size();

    const OpenFile file = SPATE_TRY(output_.create_part(partition));
    Transfers transfers(team_, plan_.window_bytes);
    Appender part(transfers, job_.observer, file, 0);
    SPATE_TRY(part.add_records(records, lane.arranger.order()));
    return part.finish();
  }

  Result<> check_count() {
    std::vector<uint64_t> own(lanes);
    std::ranges::transform(lanes_, own.begin(), &Lane::sorted_records);
    std::vector<uint64_t> all;
    SPATE_TRY(team_.gather(to_message<uint64_t>(own),
                           [&](auto message) { return append_from_message(message, all); }));
    const uint64_t total = std::reduce(all.begin(), all.end());
    if (!team_.rank().leads() || total == plan_.records) return {};
    return fail(EIO, "{} of {} records came back from the spill files", total, plan_.records);
  }

  Job& job_;
  client::Team& team_;
  const Plan& plan_;
  const Input& input_;
  Output& output_;
  std::vector<Ordinal> splitters_;
  std::vector<Lane> lanes_;
  std::vector<OpenFile> spills_;  // By rank.
};

}  // namespace

Result<Written> sort_records(Job& job, const Path& from, const Path& to) {
  const Input input = SPATE_TRY(Input::list(job, from));
  const Plan plan = SPATE_TRY(plan_sort(input.records(), job.memory_bytes, job.team.rank.count));
  Output output = SPATE_TRY(Output::check(job, to, input.inode()));
  job.team.folder = team_folder_for(to, "sort");
  job.team.purpose = fmt::format("sort {} in {} bytes", input.describe(), job.memory_bytes);
  SPATE_TRY(client::Team::work_together(job.client, job.team, [&](client::Team& team) {
    return Sorter(job, team, plan, input, output).run();
  }));
  return Written{plan.records, plan.partitions};
}

}  // namespace spate::sort
