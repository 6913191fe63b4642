// Reads records to count them, sum them and check their order.
#include <algorithm>
#include <array>
#include <cerrno>

#include "sort/input.h"
#include "sort/output.h"
#include "sort/plan.h"
#include "sort/sort.h"

namespace spate::sort {
namespace {

struct Tally {
  void add(const Tally& other) {
    checksum += other.checksum;
    records += other.records;
    first_disorder = std::min(first_disorder, other.first_disorder);
  }

  Checksum checksum = 0;
  uint64_t records = 0;
  uint64_t first_disorder = UINT64_MAX;
};

// It reads the record before `first` too, to compare with.
Result<Tally> tally_block(Job& job, client::Team& team, const Input& input, uint64_t first,
                          uint64_t end) {
  const uint64_t start = std::max<uint64_t>(first, 1) - 1;
  const Buffer records = Buffer::allocate_pages((end - start) * record_bytes);
  Transfers transfers(team, window_bytes_for(job.memory_bytes));
  SPATE_TRY(Input::Reader(job, input, transfers).read(start, records.span()));
  SPATE_TRY(transfers.finish());
  job.observer.on_bytes(records.size());

  Tally tally{checksum_of(records.span().subspan((first - start) * record_bytes)), end - first};
  const auto key_at = [&](uint64_t position) {
    return ordinal_of(records.data() + (position - start) * record_bytes, 0);
  };
  for (uint64_t position = start + 1; position < end && tally.first_disorder > end; ++position) {
    if (key_at(position) < key_at(position - 1)) tally.first_disorder = position;
  }
  return tally;
}

Result<Survey> survey(Job& job, client::Team& team, const Input& input) {
  const uint64_t block_records = window_bytes_for(job.memory_bytes) / record_bytes - 1;
  std::array<Tally, lanes> own;
  SPATE_TRY(share_out(team, round_up(input.records(), block_records) / block_records,
                      [&](unsigned lane, uint64_t block) -> Result<> {
                        const uint64_t first = block * block_records;
                        const uint64_t end = std::min(first + block_records, input.records());
                        own[lane].add(SPATE_TRY(tally_block(job, team, input, first, end)));
                        return {};
                      }));
  std::vector<Tally> all;
  SPATE_TRY(team.gather(to_message<Tally>(own),
                        [&](auto message) { return append_from_message(message, all); }));
  if (team.rank().leads()) SPATE_TRY(input.check_unchanged(job));
  Tally total;
  for (const Tally& tally : all) total.add(tally);
  Survey result{total.records, total.checksum};
  if (total.first_disorder < input.records()) {
    result.disorder = input.name_record(total.first_disorder);
  }
  return result;
}

}  // namespace

Result<std::vector<Survey>> survey_records(Job& job, const std::vector<Path>& paths) {
  std::vector<Input> inputs;
  job.team.purpose = fmt::format("verify, in {} bytes", job.memory_bytes);
  for (const Path& path : paths) {
    inputs.push_back(SPATE_TRY(Input::list(job, path)));
    job.team.purpose += ", " + inputs.back().describe();
  }
  if (!inputs.back().has_files()) return fail(ENOENT, "{} holds no parts", paths.back().shown);
  if (job.team.rank.count > 1) job.team.folder = team_folder_for(paths.back(), "check");
  std::vector<Survey> surveys(inputs.size());
  SPATE_TRY(client::Team::work_together(job.client, job.team, [&](client::Team& team) -> Result<> {
    job.observer.on_step("checked");
    for (size_t i = 0; i < inputs.size(); ++i) surveys[i] = SPATE_TRY(survey(job, team, inputs[i]));
    return {};
  }));
  return surveys;
}

}  // namespace spate::sort
