#include "chunk/group_commit.h"

#include <algorithm>
#include <cerrno>

#include "base/log.h"
#include "wire/codec.h"

namespace spate::chunk {
namespace {

// A lazy change waits for at most two of these.
constexpr Duration lazy_delay = 20ms;
// Carried blocks are written twice. When so many come at once, one sync for them all is cheaper.
constexpr size_t max_carried_blocks = 512 * kib / block_bytes;

}  // namespace

GroupCommit::GroupCommit(io::Scheduler& scheduler, SharedSync& syncs, Journal& journal,
                         Overlay& overlay, BlockMap& map, Space& space,
                         std::function<void(const Error&)> on_damage)
    : scheduler_(scheduler),
      syncs_(syncs),
      journal_(journal),
      overlay_(overlay),
      map_(map),
      space_(space),
      on_damage_(std::move(on_damage)) {}

Result<> GroupCommit::load() {
  SPATE_TRY(chain_blocks_.load(overlay_, map_.taken_blocks()));
  const std::optional<std::string> stored = SPATE_TRY(overlay_.get(range_begin(Range::sequence)));
  if (!stored) return {};
  const auto record =
      SPATE_TRY(wire::decode_record<wire::SequenceRecordT>(*stored, "the highest sequence"));
  highest_sequence_ = saved_sequence_ = record.highest;
  return {};
}

void GroupCommit::start() {
  if (!chain_blocks_.has_unsaved()) return;
  next_.prompt = true;
  write_soon();
}

void GroupCommit::note_sequence(uint64_t sequence) {
  highest_sequence_ = std::max(highest_sequence_, sequence);
}

bool GroupCommit::can_carry(size_t count) const {
  // No record may name a block of a zone that a power cut could take back.
  if (synced_growths_ != space_.growths()) return false;
  return next_.entry.carried.size() + count <= max_carried_blocks;
}

void GroupCommit::add(Change change, Pace pace) {
  if (fault_) return reject(std::move(change.done));
  const Blocks dropped = blocks_only_in(change.before, change.after);
  const Blocks added = blocks_only_in(change.after, change.before);
  Result<> marked = map_.mark_stored(dropped, false);
  if (marked) marked = map_.mark_stored(added, true);
  next_.callbacks.push_back(std::move(change.done));
  if (!marked) {
    note_index_error(marked.error());
    return stop(marked.error());
  }

  chain_blocks_.change(change.key.chain(), added.size(), dropped.size());
  save_state(change.key, change.before, change.after, next_.entry.batch);
  next_.entry.carried.merge(change.carried);
  next_.dropped.insert(next_.dropped.end(), dropped.begin(), dropped.end());
  space_.expect(dropped.size());
  if (pace == Pace::lazy) return start_timer();
  next_.prompt = true;
  write_soon();
}

void GroupCommit::add_after_sync(Change change) {
  syncs_.sync(
      [this, growths = space_.growths(), change = std::move(change)](Result<> synced) mutable {
        if (!synced) stop(synced.error());
        synced_growths_ = growths;
        add(std::move(change), Pace::prompt);
      });
}

// In a task of its own, so that all that one turn of the loop brings is in the same group.
void GroupCommit::write_soon() {
  if (!next_.prompt || std::exchange(writing_, true)) return;
  scheduler_.post([this] { write(); });
}

void GroupCommit::write() {
  if (fault_) return;
  ++batches_begun_;
  Group group = std::exchange(next_, {});
  JournalEntry entry = std::move(group.entry);
  for (const uint64_t block : group.dropped) {
    if (overlay_.holds(block)) entry.revoked.push_back(block);
  }
  kv::Index::Batch& batch = entry.batch;
  map_.save(batch);
  chain_blocks_.save(batch);
  if (std::exchange(saved_sequence_, highest_sequence_) != highest_sequence_) {
    wire::SequenceRecordT record;
    record.highest = highest_sequence_;
    batch.push_back({range_begin(Range::sequence), wire::encode_record(record)});
  }
  journal_.write(std::move(entry), [this, group = std::move(group)](Result<> written) mutable {
    if (!written) {
      note_index_error(written.error());
      stop(written.error());
      for (Callback<>& done : group.callbacks) reject(std::move(done));
      return;
    }
    for (Callback<>& done : group.callbacks) done({});
    space_.retire(std::move(group.dropped));
    map_.shed();
    writing_ = false;
    write_soon();
  });
}

void GroupCommit::start_timer() {
  if (std::exchange(timer_running_, true)) return;
  scheduler_.post_after(lazy_delay, [this, begun = batches_begun_] {
    timer_running_ = false;
    if (next_.callbacks.empty()) return;
    // While batches flow, another will soon take these, and an extra one would only delay it.
    if (batches_begun_ != begun) return start_timer();
    next_.prompt = true;
    write_soon();
  });
}

void GroupCommit::stop(const Error& cause) {
  if (fault_) return;
  fault_ = Error{EIO, fmt::format("the disk takes no more changes: {}", cause.message)};
  log::error("{}", fault_->message);
  space_.stop(*fault_);
  Group abandoned = std::exchange(next_, {});
  for (Callback<>& done : abandoned.callbacks) reject(std::move(done));
}

void GroupCommit::note_index_error(const Error& error) {
  if (error.code != EBADMSG) return;
  if (on_damage_) std::exchange(on_damage_, nullptr)(error);
  stop(error);
}

void GroupCommit::reject(Callback<> done) {
  scheduler_.post([this, done = std::move(done)]() mutable { done(fail(*fault_)); });
}

}  // namespace spate::chunk
