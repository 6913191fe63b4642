// Makes input for a sort.
#include <algorithm>

#include "sort/output.h"
#include "sort/plan.h"
#include "sort/sort.h"

namespace spate::sort {
namespace {

constexpr uint64_t usual_part_records = 1'000'000;
constexpr uint64_t batch_records = 1000;

Result<> generate_part(Job& job, client::Team& team, const OpenFile& file, uint64_t first,
                       uint64_t end, Shape shape) {
  std::vector<std::byte> batch;
  Transfers transfers(team, window_bytes_for(job.memory_bytes));
  Appender part(transfers, job.observer, file, 0);
  for (; first < end; first += batch_records) {
    batch.resize(std::min(batch_records, end - first) * record_bytes);
    make_records(batch, first, shape);
    SPATE_TRY(part.add(batch));
  }
  return part.finish();
}

}  // namespace

Result<Written> generate_records(Job& job, uint64_t records, Shape shape, const Path& to) {
  const uint64_t part_records = std::max(usual_part_records, records / max_parts + 1);
  const uint64_t parts = std::max<uint64_t>(round_up(records, part_records) / part_records, 1);
  Output output = SPATE_TRY(Output::check(job, to, InodeId::none));
  job.team.folder = team_folder_for(to, "sort");
  job.team.purpose = fmt::format("generate {} {}{} records", records, shape.skewed ? "skewed " : "",
                                 shape.ascii ? "ASCII" : "binary");
  SPATE_TRY(client::Team::work_together(job.client, job.team, [&](client::Team& team) -> Result<> {
    SPATE_TRY(output.begin(team));
    job.observer.on_step("generated");
    SPATE_TRY(share_out(team, parts, [&](unsigned, uint64_t part) -> Result<> {
      return generate_part(job, team, SPATE_TRY(output.create_part(part)), part * part_records,
                           std::min((part + 1) * part_records, records), shape);
    }));
    return output.publish(team, [] { return Result<>(); });
  }));
  return Written{records, parts};
}

}  // namespace spate::sort
