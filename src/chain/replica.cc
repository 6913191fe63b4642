#include "chain/replica.h"

#include <cerrno>

namespace spate::chain {
namespace {

constexpr size_t max_settling = 32;

// An update that names the latest version, without its bytes.
Result<Update> latest_update(const View& view, const wire::ChunkKey& key) {
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));
  Update update;
  update.request.key = key;
  update.request.header = std::make_unique<wire::ChunkHeaderT>(
      versions.latest() != nullptr ? *versions.latest() : absent_header());
  return update;
}

Result<bool> ended(const Result<>& result) {
  if (!result) return fail(result.error());
  return false;
}

}  // namespace

Replica::Replica(const std::vector<wire::ChunkKey>& pending)
    : unsettled_(pending.begin(), pending.end()) {}

void Replica::submit(const View& view, const wire::ChunkKey& key, Change change, Callback<> done) {
  Line& line = lines_[key];
  line.queue.push_back({std::move(change), std::move(done)});
  if (line.queue.size() == 1) proceed(view, key, begin(view, key, line));
}

void Replica::proceed(const View& view, const wire::ChunkKey& key, Result<bool> under_way) {
  Line& line = lines_.at(key);
  while (!under_way || !*under_way) {
    answer_first(view, key, line, under_way ? Result<>() : fail(under_way.error()));
    if (line.queue.empty()) {
      lines_.erase(key);
      break;
    }
    under_way = begin(view, key, line);
  }
  settle_some(view);
}

// A version that a resync set out to replace may still be pending at the head, and reach this disk
// after all. From then on a delayed copy of the replacement must not undo it.
void Replica::screen(const View& view, wire::UpdateRequestT& update) {
  if (update.replaces_base) {
    update.replaces_base = !vouched_.contains({update.key, update.base, update.chain_version});
  } else if (update.header->version.chain() != update.chain_version) {
    const auto place =
        find_place(view.routing, view.disk, update.key.chain(), update.chain_version);
    if (place && !is_in_sync(place->state)) {
      vouched_.emplace(update.key, update.header->version, update.chain_version);
    }
  }
}

Result<bool> Replica::begin(const View& view, const wire::ChunkKey& key, Line& line) {
  Change change = std::move(line.queue.front().change);
  if (auto* update = std::get_if<Update>(&change)) screen(view, update->request);
  if (auto* write = std::get_if<Write>(&change)) {
    write->is_repeat = displaced_.covers(key, write->request.chain_version, write->request.id);
  }
  const wire::ChainT* chain = view.routing.chain(key.chain());
  line.progress = {.chain_version = chain != nullptr ? chain->version : ChainVersion::none,

                   .needs_quorum = std::holds_alternative<Update>(change) ||
                                   std::holds_alternative<Write>(change) ||
                                   std::holds_alternative<Trim>(change)};
  last_sequence_ = std::max(last_sequence_, view.catalog.highest_sequence()) + 1;
  return std::visit([&](auto plan) { return this->follow(view, key, std::move(plan)); },
                    SPATE_TRY(decide_change(view, key, std::move(change), last_sequence_)));
}

Result<bool> Replica::follow(const View& view, const wire::ChunkKey& key, Finish) {
  if (!SPATE_TRY(view.catalog.find(key)).pending) return false;
  // The successor most often has it already, so ask before reading it back from the disk.
  Update probe = SPATE_TRY(latest_update(view, key));
  probe.request.probe = true;
  return forward(view, std::move(probe));
}

Result<bool> Replica::follow(const View& view, const wire::ChunkKey& key, Apply plan) {
  const bool is_last = SPATE_TRY(find_place(view.routing, view.disk, key.chain())).is_last();
  const wire::UpdateRequestT& request = plan.update.request;
  if (plan.displaced) displaced_.add(key, request.header->version.chain(), *plan.displaced);
  effects_.emplace_back(
      effect::Stage{{key, *request.header, request.keep_bytes, request.offset, plan.update.data,
                     request.checksums, request.holes},
                    is_last ? chunk::StageAs::committed : chunk::StageAs::pending});
  if (!is_last) lines_.at(key).progress.to_forward = std::move(plan.update);
  return true;
}

Result<bool> Replica::follow(const View& view, const wire::ChunkKey& key, Replace plan) {
  lines_.at(key).progress.replaces = plan.theirs;
  return load_latest(view, key);
}

Result<bool> Replica::follow(const View&, const wire::ChunkKey&, Keep plan) {
  if (plan.mutation) effects_.emplace_back(effect::Stage{*std::move(plan.mutation), plan.stage_as});
  return plan.mutation.has_value();
}

// To whoever is the successor by now.
Result<bool> Replica::forward(const View& view, Update update) {
  const wire::ChunkKey key = update.request.key;
  const Place place = SPATE_TRY(find_place(view.routing, view.disk, key.chain()));
  if (place.is_last()) return commit_pending(view, key);
  update.request.disk = place.successor->disk();
  update.request.chain_version = place.version;
  effects_.emplace_back(
      effect::Forward{place.successor->node(), place.position + 1, std::move(update)});
  return true;
}

Result<bool> Replica::load_latest(const View& view, const wire::ChunkKey& key) {
  lines_.at(key).progress.sent_whole = true;
  effects_.emplace_back(effect::Load{key, *SPATE_TRY(latest_update(view, key)).request.header});
  return true;
}

Result<bool> Replica::commit_pending(const View& view, const wire::ChunkKey& key) {
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));
  if (versions.pending) effects_.emplace_back(effect::Commit{key, versions.pending->version});
  return versions.pending != nullptr;
}

void Replica::on_staged(const View& view, const wire::ChunkKey& key, Result<> result) {
  Progress& progress = lines_.at(key).progress;
  if (result && progress.to_forward) {
    unsettled_.insert(key);
    return proceed(view, key, forward(view, *std::exchange(progress.to_forward, std::nullopt)));
  }
  proceed(view, key, ended(result));
}

void Replica::on_forwarded(const View& view, const wire::ChunkKey& key, Result<> result) {
  if (result) return proceed(view, key, commit_pending(view, key));
  // Data that was damaged on the way is sent again too.
  if (const int code = result.error().code; code == ENODATA || code == EBADMSG) {
    if (!lines_.at(key).progress.sent_whole) return proceed(view, key, load_latest(view, key));
    result.error().code = EAGAIN;
  }
  proceed(view, key, ended(result));
}

void Replica::on_loaded(const View& view, const wire::ChunkKey& key, Result<Mended> loaded) {
  Result<Update> whole = loaded ? latest_update(view, key) : fail(loaded.error());
  if (!whole) return proceed(view, key, fail(whole.error()));
  Result<chunk::Ranges> holes = holes_of(view.catalog, key, *whole->request.header);
  if (!holes) return proceed(view, key, fail(holes.error()));
  whole->request.holes = *std::move(holes);
  const std::optional<wire::ChunkVersion>& replaces = lines_.at(key).progress.replaces;
  whole->request.replaces_base = replaces.has_value();
  whole->request.base = replaces.value_or(wire::ChunkVersion{});
  whole->request.damaged = loaded->damaged;
  whole->request.checksums = std::move(loaded->bytes.checksums);
  whole->data = std::move(loaded->bytes.data);
  proceed(view, key, forward(view, *std::move(whole)));
}

void Replica::on_committed(const View& view, const wire::ChunkKey& key, Result<> result) {
  proceed(view, key, ended(result));
}

void Replica::answer_first(const View& view, const wire::ChunkKey& key, Line& line,
                           Result<> result) {
  Callback<> done = std::move(line.queue.front().done);
  line.queue.pop_front();
  if (const auto versions = view.catalog.find(key); versions && !versions->pending) {
    unsettled_.erase(key);
  }
  if (done) {
    if (result && line.progress.needs_quorum) {
      result = check_acknowledgement(view, key.chain(), line.progress.chain_version);
    }
    effects_.emplace_back(effect::Answer{std::move(done), std::move(result)});
    return;
  }
  --settling_;
  // The rest of the chain's chunks would meet the same fault.
  const int code = result ? 0 : result.error().code;
  if (code != ENOTCONN && code != ETIMEDOUT && code != EREMCHG && code != ENOSPC) return;
  round_.erase(round_.lower_bound(wire::first_key(key.chain())),
               round_.upper_bound(wire::last_key(key.chain())));
}

void Replica::on_tick(const View& view) {
  std::erase_if(vouched_, [&](const auto& entry) {
    const auto& [key, version, chain_version] = entry;
    return !find_place(view.routing, view.disk, key.chain(), chain_version);
  });
  if (round_.empty()) round_ = unsettled_;
  settle_some(view);
}

void Replica::settle_some(const View& view) {
  if (std::exchange(choosing_, true)) return;
  while (settling_ < max_settling && !round_.empty()) {
    const wire::ChunkKey key = round_.extract(round_.begin()).value();
    if (lines_.contains(key) || !unsettled_.contains(key)) continue;
    ++settling_;
    submit(view, key, Settle{}, nullptr);
  }
  choosing_ = false;
}

std::optional<Effect> Replica::take_effect() {
  if (effects_.empty()) return std::nullopt;
  Effect effect = std::move(effects_.front());
  effects_.pop_front();
  return effect;
}

std::vector<wire::ChunkKey> Replica::changing_chunks(const wire::ChunkKey& first,
                                                     const wire::ChunkKey& last) const {
  std::vector<wire::ChunkKey> keys;
  for (auto line = lines_.lower_bound(first); line != lines_.end() && line->first <= last; ++line) {
    keys.push_back(line->first);
  }
  return keys;
}

std::vector<wire::ChunkKey> Replica::unfinished_chunks(const wire::ChunkKey& first,
                                                       const wire::ChunkKey& last) const {
  std::vector<wire::ChunkKey> keys = changing_chunks(first, last);
  std::copy_if(unsettled_.lower_bound(first), unsettled_.upper_bound(last),
               std::back_inserter(keys),
               [this](const wire::ChunkKey& key) { return !lines_.contains(key); });
  return keys;
}

bool Replica::has_older_changes(ChainId chain, ChainVersion version) const {
  return std::any_of(
      lines_.lower_bound(wire::first_key(chain)), lines_.upper_bound(wire::last_key(chain)),
      [version](const auto& entry) { return entry.second.progress.chain_version != version; });
}

}  // namespace spate::chain
