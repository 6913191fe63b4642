#include "client/holes.h"

#include "base/wait.h"
#include "client/context.h"
#include "client/file_state.h"

namespace spate::client {
namespace {

using Range = DataMap::Range;

constexpr size_t max_punches_under_way = 128;

// Calls `start` with each number below `count` and a callback, and waits for all of those.
template <class T, class Start>
Result<std::vector<T>> wait_for_each(size_t count, Start start) {
  std::vector<std::future<Result<T>>> futures;
  for (size_t i = 0; i < count; ++i) {
    std::promise<Result<T>> promise;
    futures.push_back(promise.get_future());
    start(i, [promise = std::move(promise)](Result<T> result) mutable {
      promise.set_value(std::move(result));
    });
  }
  for (const auto& future : futures) future.wait();
  std::vector<T> values;
  values.reserve(count);
  for (auto& future : futures) values.push_back(SPATE_TRY(future.get()));
  return values;
}

Result<std::vector<wire::MapReplyT>> ask_chains(File& file,
                                                const std::vector<DataMap::Question>& questions) {
  for (unsigned renewals = 0;; ++renewals) {
    const GrantPtr grant = file.state().view_for_reading().grant;
    auto pages = wait_for_each<wire::MapReplyT>(questions.size(), [&](size_t i, auto done) {
      wire::MapRequestT request;
      request.chain = file.chains()[questions[i].stripe_position];
      request.grant = std::make_unique<wire::GrantT>(*grant);
      request.first = questions[i].first;
      request.last = questions[i].last;
      request.limit = questions[i].limit;
      file.context().data.map(std::move(request), std::move(done));
    });
    if (pages || pages.error().code != ESTALE) return pages;
    if (renewals == max_read_renewals) return fail(EIO, "{}", pages.error().message);
    SPATE_TRY(file.revalidate());
  }
}

// One punch for each chunk, and the bytes of the whole blocks that they will free.
struct Punches {
  std::vector<Range> ranges;
  uint64_t freed_bytes = 0;
};

// Takes them from the front of `rest`.
Result<Punches> plan_punches(const File& file, DataMap& map, Range& rest) {
  const uint64_t length = file.inode().length;
  const uint64_t freed_from = round_up(rest.offset, block_bytes);
  const uint64_t freed_to = rest.end >= length ? length : round_down(rest.end, block_bytes);
  Punches punches;
  for (uint64_t offset = rest.offset;;) {
    const std::optional<Range> data = SPATE_TRY(map.next_data(offset));
    if (!data) return punches;
    if (data->offset >= rest.offset) {
      if (punches.ranges.size() == max_punches_under_way) return punches;
      const uint64_t start = round_down(data->offset, file.chunk_bytes());
      const uint64_t end = std::min(rest.end, start + file.chunk_bytes());
      punches.ranges.push_back({std::max(rest.offset, start), end});
      rest.offset = end;
    }
    const uint64_t from = std::max(data->offset, freed_from);
    punches.freed_bytes += std::max(from, std::min(data->end, freed_to)) - from;
    offset = data->end;
  }
}

Result<> send_punches(File& file, const std::vector<Range>& ranges) {
  SPATE_TRY(wait_for_each<Epoch>(ranges.size(), [&](size_t i, auto done) {
    const Range& range = ranges[i];
    file.punch(range.offset, static_cast<uint32_t>(range.end - range.offset), std::move(done));
  }));
  return {};
}

Result<> punch_counting(File& file, Range rest, const Permit& permit, uint64_t& freed_bytes) {
  DataMap map = map_of(file, rest.end);
  while (true) {
    const Punches punches = SPATE_TRY(plan_punches(file, map, rest));
    if (punches.ranges.empty()) return {};
    SPATE_TRY(punch_chunks(file, punches.ranges, permit));
    freed_bytes += punches.freed_bytes;
  }
}

}  // namespace

DataMap map_of(File& file, uint64_t end) {
  const DataMap::Stripe stripe{.chunk_bytes = file.chunk_bytes(),
                               .width = static_cast<uint32_t>(file.chains().size()),
                               .reach = file.inode().write_reach};
  return {stripe, end, std::bind_front(ask_chains, std::ref(file))};
}

Result<> punch_chunks(File& file, const std::vector<Range>& ranges, const Permit& permit) {
  const FileState::Ticket ticket = file.state().begin_write();
  Result<> punched = permit();
  if (punched) punched = send_punches(file, ranges);
  file.state().finish_write(ticket, {});
  return punched;
}

Result<> punch_range(File& file, Range range, const Permit& permit) {
  uint64_t freed_bytes = 0;
  Result<> punched = punch_counting(file, range, permit, freed_bytes);
  file.state().note_punch(freed_bytes);
  return punched;
}

}  // namespace spate::client
