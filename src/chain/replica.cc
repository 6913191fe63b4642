#include "chain/replica.h"

#include <cerrno>

namespace spate::chain {
namespace {

constexpr size_t max_settling = 8;

// An update that names the pending version, without its bytes.
Result<Update> pending_update(const View& view, const wire::ChunkKey& key) {
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));
  SPATE_CHECK(versions.pending);
  Update update;
  update.request.key = key;
  update.request.header = std::make_unique<wire::ChunkHeaderT>(*versions.pending);
  return update;
}

}  // namespace

Replica::Replica(const std::vector<wire::ChunkKey>& pending)
    : unsettled_(pending.begin(), pending.end()) {}

void Replica::submit(const View& view, const wire::ChunkKey& key, Change change, Callback<> done) {
  Line& line = lines_[key];
  line.queue.push_back({std::move(change), std::move(done)});
  if (line.queue.size() == 1) run_queue(view, key);
}

// Answers changes until one has to wait for an effect.
void Replica::run_queue(const View& view, const wire::ChunkKey& key) {
  Line& line = lines_.at(key);
  while (!line.queue.empty()) {
    const Result<bool> under_way = begin(view, key, line);
    if (under_way && *under_way) return;
    answer_first(key, line, under_way ? Result<>() : fail(under_way.error()));
  }
  lines_.erase(key);
}

// Returns false if there turns out to be nothing to do.
Result<bool> Replica::begin(const View& view, const wire::ChunkKey& key, Line& line) {
  const Place place = SPATE_TRY(find_place(view.routing, view.disk, key.chain()));
  last_sequence_ = std::max(last_sequence_, view.catalog.highest_sequence()) + 1;
  std::optional<Update> update =
      SPATE_TRY(decide_change(view, key, std::move(line.queue.front().change), last_sequence_));
  line.forwarded_whole = false;

  if (update) {
    const wire::UpdateRequestT& request = update->request;
    effects_.emplace_back(effect::Stage{
        {key, *request.header, request.keep_bytes, request.offset, update->data, request.checksums},
        place.is_tail() ? chunk::StageAs::committed : chunk::StageAs::pending});
    if (!place.is_tail()) line.staged = std::move(update);
    return true;
  }
  if (!SPATE_TRY(view.catalog.find(key)).pending) return false;
  // The successor most often has it already, so ask before reading it back from the disk.
  Update probe = SPATE_TRY(pending_update(view, key));
  probe.request.probe = true;
  SPATE_TRY(forward(view, line, std::move(probe)));
  return true;
}

Result<> Replica::forward(const View& view, Line& line, Update update) {
  const wire::ChunkKey key = update.request.key;
  unsettled_.insert(key);
  const Place place = SPATE_TRY(find_place(view.routing, view.disk, key.chain()));
  line.forwarded = update.request.header->version;
  if (place.is_tail()) {
    effects_.emplace_back(effect::Commit{key, line.forwarded});
    return {};
  }
  update.request.disk = place.successor->disk();
  update.request.chain_version = place.version;
  effects_.emplace_back(
      effect::Forward{place.successor->node(), place.position + 1, std::move(update)});
  return {};
}

void Replica::on_staged(const View& view, const wire::ChunkKey& key, Result<> result) {
  Line& line = lines_.at(key);
  std::optional<Update> staged = std::exchange(line.staged, std::nullopt);
  if (result && staged) {
    result = forward(view, line, *std::move(staged));
    if (result) return;
  }
  finish(view, key, std::move(result));
}

void Replica::on_forwarded(const View& view, const wire::ChunkKey& key, Result<> result) {
  Line& line = lines_.at(key);
  if (result) {
    effects_.emplace_back(effect::Commit{key, line.forwarded});
    return;
  }
  if (result.error().code == ENODATA && !std::exchange(line.forwarded_whole, true)) {
    result = load_pending(view, key);
    if (result) return;
  }
  finish(view, key, std::move(result));
}

Result<> Replica::load_pending(const View& view, const wire::ChunkKey& key) {
  const Update pending = SPATE_TRY(pending_update(view, key));
  const wire::ChunkHeaderT& header = *pending.request.header;
  effects_.emplace_back(effect::Load{key, header.version, header.length});
  return {};
}

void Replica::on_loaded(const View& view, const wire::ChunkKey& key,
                        Result<chunk::ChunkBytes> bytes) {
  const Result<> forwarded = [&]() -> Result<> {
    if (!bytes) return fail(bytes.error());
    Update whole = SPATE_TRY(pending_update(view, key));
    whole.request.checksums = std::move(bytes->checksums);
    whole.data = std::move(bytes->data);
    return forward(view, lines_.at(key), std::move(whole));
  }();
  if (!forwarded) finish(view, key, forwarded);
}

void Replica::on_committed(const View& view, const wire::ChunkKey& key, Result<> result) {
  finish(view, key, std::move(result));
}

void Replica::finish(const View& view, const wire::ChunkKey& key, Result<> result) {
  answer_first(key, lines_.at(key), std::move(result));
  run_queue(view, key);
  settle_some(view);
}

void Replica::answer_first(const wire::ChunkKey& key, Line& line, Result<> result) {
  Callback<> done = std::move(line.queue.front().done);
  line.queue.pop_front();
  if (result) unsettled_.erase(key);
  if (done) {
    effects_.emplace_back(effect::Answer{std::move(done), std::move(result)});
    return;
  }
  --settling_;
  // The rest of the chain's chunks would most likely meet the same fault.
  if (result || result.error().code == EBADMSG) return;
  auto next = round_.lower_bound({InodeId::none, key.chain(), ChunkIndex::first});
  while (next != round_.end() && next->chain() == key.chain()) next = round_.erase(next);
}

void Replica::on_tick(const View& view) {
  if (round_.empty()) round_ = unsettled_;
  settle_some(view);
}

void Replica::settle_some(const View& view) {
  while (settling_ < max_settling && !round_.empty()) {
    const wire::ChunkKey key = round_.extract(round_.begin()).value();
    if (lines_.contains(key) || !unsettled_.contains(key)) continue;
    ++settling_;
    submit(view, key, Settle{}, nullptr);
  }
}

std::optional<Effect> Replica::take_effect() {
  if (effects_.empty()) return std::nullopt;
  Effect effect = std::move(effects_.front());
  effects_.pop_front();
  return effect;
}

std::vector<wire::ChunkKey> Replica::changing_chunks(const wire::ChunkKey& from) const {
  std::vector<wire::ChunkKey> keys;
  const wire::ChunkKey end(from.inode(), from.chain(), ChunkIndex::fence);
  for (auto line = lines_.lower_bound(from); line != lines_.end() && line->first < end; ++line) {
    keys.push_back(line->first);
  }
  return keys;
}

}  // namespace spate::chain
