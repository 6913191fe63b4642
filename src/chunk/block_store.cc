#include "chunk/block_store.h"

#include <algorithm>
#include <cerrno>

#include "base/log.h"
#include "chunk/draft.h"
#include "chunk/group_commit.h"
#include "chunk/reader.h"
#include "chunk/record_cache.h"
#include "io/fan_in.h"

namespace spate::chunk {
namespace {

// Allows for clocks that disagree about when a grant has expired.
constexpr Duration expiry_margin = 1h;
constexpr Duration sweep_interval = 1min;
// A long sweep goes in short steps, so that it never holds up the loop.
constexpr size_t sweep_step_chunks = 256;
constexpr Duration sweep_step_interval = 20ms;
// So many failed writes, each soon after the last, fault the disk. Successes in between do not
// count, since a dying device has those too.
constexpr uint32_t max_write_errors = 8;
constexpr Duration write_error_memory = 10min;

std::shared_ptr<const wire::ChunkHeaderT> header_of(const std::shared_ptr<const Record>& record) {
  if (!record) return nullptr;
  return {record, record->header.get()};
}

bool is_version(const std::shared_ptr<const Record>& record, const wire::ChunkVersion& version) {
  return record && record->header->version == version;
}

std::unexpected<Error> no_such_version(const wire::ChunkKey& key, std::string_view kind,
                                       const wire::ChunkVersion& version) {
  return fail(ENOENT, "{} has no {} {}.{}", wire::describe(key), kind, raw(version.chain()),
              version.sequence());
}

BlockContents contents_of(const std::vector<Draft::Write>& writes) {
  BlockContents contents;
  for (const Draft::Write& write : writes) {
    uint64_t block = write.disk_offset / block_bytes;
    for (const Buffer& part : write.parts) {
      for (size_t at = 0; at < part.size(); at += block_bytes) {
        contents.emplace(block++, part.slice(at, block_bytes));
      }
    }
  }
  return contents;
}

class BlockStore final : public ChunkStore {
 public:
  BlockStore(io::Scheduler& scheduler, io::Disk& disk, kv::Index& index, io::JournalFile& journal,
             BlockStoreOptions options)
      : scheduler_(scheduler),
        disk_(disk),
        small_change_blocks_(options.small_change_bytes / block_bytes),
        overlay_(scheduler, disk, index),
        cache_(overlay_, options.record_cache_bytes),
        map_(overlay_),
        space_(scheduler, disk, map_, options.capacity_bytes),
        syncs_(scheduler, disk),
        journal_({scheduler, journal, disk, index, overlay_, syncs_, space_,
                  [this](const Error& error) {
                    commits_.note_index_error(error);
                    commits_.stop(error);
                  }}),
        commits_(scheduler, syncs_, journal_, overlay_, map_, space_, std::move(options.on_damage)),
        reader_(scheduler, overlay_, space_) {}

  Result<> open() {
    SPATE_TRY(journal_.load());
    SPATE_TRY(map_.load(
        [this](uint32_t zone) { return disk_.check_present(zone * zone_bytes, zone_bytes); }));
    SPATE_TRY(commits_.load());
    scheduler_.post([this] {
      space_.start();
      journal_.start();
      commits_.start();
      sweep(range_begin(Range::expiry));
    });
    return {};
  }

  Result<Versions> find(const wire::ChunkKey& key) override {
    const ChunkState& state = SPATE_TRY(entry_of(key))->state;
    return Versions{header_of(state.committed), header_of(state.pending)};
  }

  Result<Ranges> data_ranges(const wire::ChunkKey& key,
                             const wire::ChunkVersion& version) override {
    const Record& record = *SPATE_TRY(find_record(key, version));
    Ranges ranges;
    for (const wire::Extent& extent : record.extents) {
      const uint32_t offset = extent.position() * block_bytes;
      const uint32_t end = std::min(offset + extent.count() * block_bytes, record.header->length);
      if (ranges.empty() || ranges.back().end() != offset) ranges.emplace_back(offset, end);
      ranges.back().mutate_end(end);
    }
    return ranges;
  }

  Result<std::vector<wire::ChunkKey>> list(const wire::ChunkKey& first, const wire::ChunkKey& last,
                                           size_t limit) override {
    std::vector<wire::ChunkKey> keys;
    // In this order, a chunk that a batch commits between the two scans is in at least one.
    for (const Range range : {Range::pending, Range::committed}) {
      const auto found =
          SPATE_TRY(scan_keys(chunk_key(range, first), chunk_key(range, last) + '\0', limit,
                              [](const ChunkState& state) { return state.latest() != nullptr; }));
      keys.insert(keys.end(), found.begin(), found.end());
    }
    std::sort(keys.begin(), keys.end());
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    keys.resize(std::min(keys.size(), limit));
    return keys;
  }

  Result<std::vector<wire::ChunkKey>> pending_keys() override {
    return scan_keys(range_begin(Range::pending), range_end(Range::pending), SIZE_MAX,
                     [](const ChunkState& state) { return state.pending != nullptr; });
  }

  uint64_t highest_sequence() const override { return commits_.highest_sequence(); }
  Usage usage() const override { return space_.usage(); }
  std::vector<wire::ChainUsage> chain_usage() const override { return commits_.chain_usage(); }
  std::string fault() const override { return commits_.fault() ? commits_.fault()->message : ""; }

  void read(const wire::ChunkKey& key, const wire::ChunkVersion& version, uint32_t offset,
            uint32_t length, Callback<ChunkBytes> done) override {
    const Result<const Record*> record = find_record(key, version);
    if (!record) return fail_later(std::move(done), record.error());
    reader_.read(key, **record, offset, length, std::move(done));
  }

  void stage(Mutation mutation, StageAs stage_as, Callback<> done) override {
    const wire::ChunkKey key = mutation.key;
    const Result<Entry*> found = entry_to_change(key);
    if (!found) return fail_later(std::move(done), found.error());
    Entry& entry = **found;
    if (const Result<> valid = Draft::check(mutation, entry.state.latest()); !valid) {
      return fail_later(std::move(done), fail_about(wire::describe(key), valid.error()).error());
    }
    entry.staging = true;
    ++entry.pins;
    commits_.note_sequence(mutation.header.version.sequence());
    const size_t data_blocks = mutation.data.size() / block_bytes;
    read_old_blocks(std::make_unique<Staging>(
        Staging{key, entry, Draft(std::move(mutation), entry.state.latest()), data_blocks, stage_as,
                std::move(done)}));
  }

  Result<> commit(const wire::ChunkKey& key, const wire::ChunkVersion& version) override {
    Entry& entry = *SPATE_TRY(entry_to_change(key));
    if (!is_version(entry.state.pending, version)) {
      return no_such_version(key, "pending version", version);
    }
    change_at_once(key, entry, {.committed = entry.state.pending});
    return {};
  }

 private:
  using Entry = RecordCache::Entry;

  // A stage() under way. Its steps follow, in order.
  struct Staging {
    wire::ChunkKey key;
    Entry& entry;
    Draft draft;
    size_t data_blocks;  // Holes included.
    StageAs stage_as;
    Callback<> done;
  };

  // The old blocks cannot be freed meanwhile: only another change of this chunk would drop them.
  void read_old_blocks(std::unique_ptr<Staging> staging) {
    std::vector<Draft::Read> reads = staging->draft.old_blocks();
    if (reads.empty()) return merge_and_allocate(std::move(staging));
    io::FanIn all(scheduler_, [this, staging = std::move(staging)](Result<> read) mutable {
      if (!read) return abandon(std::move(staging), read.error());
      merge_and_allocate(std::move(staging));
    });
    for (Draft::Read& read : reads) {
      overlay_.read(read.disk_offset, std::move(read.into), all.branch());
    }
  }

  void merge_and_allocate(std::unique_ptr<Staging> staging) {
    Draft& draft = staging->draft;
    if (const Result<> merged = draft.merge(); !merged) {
      return abandon(std::move(staging), merged.error());
    }
    const size_t count = draft.new_block_count();
    if (count == 0) {
      draft.place({});
      return commits_.add(change_of(std::move(staging)), GroupCommit::Pace::prompt);
    }
    Space::Purpose purpose = Space::Purpose::data;
    if (draft.replaces_no_fewer_blocks()) purpose = Space::Purpose::replacement;
    if (!draft.has_data()) purpose = Space::Purpose::truncation;
    space_.allocate(
        count, purpose, [this, staging = std::move(staging)](Result<Blocks>&& blocks) mutable {
          if (blocks) return store_new_blocks(std::move(staging), *std::move(blocks));
          // Not now: stopping would call back into the allocator.
          scheduler_.post([this, error = blocks.error()] { commits_.note_index_error(error); });
          abandon(std::move(staging), blocks.error());
        });
  }

  void store_new_blocks(std::unique_ptr<Staging> staging, Blocks blocks) {
    // Until its checkpoint, a carried block keeps all the data that it came with in memory.
    if (std::max(blocks.size(), staging->data_blocks) > small_change_blocks_) {
      return write_new_blocks(std::move(staging), std::move(blocks));
    }
    // Not now: adding a change may call back into the allocator.
    scheduler_.post([this, staging = std::move(staging), blocks = std::move(blocks)]() mutable {
      if (commits_.can_carry(blocks.size())) return carry_new_blocks(std::move(staging), blocks);
      write_new_blocks(std::move(staging), std::move(blocks));
    });
  }

  void carry_new_blocks(std::unique_ptr<Staging> staging, const Blocks& blocks) {
    BlockContents carried = contents_of(staging->draft.place(blocks));
    GroupCommit::Change change = change_of(std::move(staging));
    change.carried = std::move(carried);
    commits_.add(std::move(change), GroupCommit::Pace::prompt);
  }

  void write_new_blocks(std::unique_ptr<Staging> staging, Blocks blocks) {
    std::vector<Draft::Write> writes = staging->draft.place(blocks);
    io::FanIn all(scheduler_, [this, staging = std::move(staging),
                               blocks = std::move(blocks)](Result<> written) mutable {
      if (written) return commits_.add_after_sync(change_of(std::move(staging)));
      space_.release(blocks);
      note_write_error(written.error());
      abandon(std::move(staging), written.error());
    });
    for (Draft::Write& write : writes) {
      disk_.write(write.disk_offset, std::move(write.parts), all.branch());
    }
  }

  void note_write_error(const Error& error) {
    if (error.code == ENOSPC || error.code == EDQUOT) return;
    const TimePoint now = scheduler_.now();
    if (now - std::exchange(last_write_error_, now) > write_error_memory) write_errors_ = 0;
    if (++write_errors_ < max_write_errors) return;
    commits_.stop({EIO, fmt::format("{} writes have failed: {}", write_errors_, error.message)});
  }

  GroupCommit::Change change_of(std::unique_ptr<Staging> staging) {
    GroupCommit::Change change{.key = staging->key, .before = staging->entry.state};
    if (staging->stage_as == StageAs::committed) {
      change.after = {.committed = staging->draft.record()};
    } else {
      change.after = {.committed = change.before.committed, .pending = staging->draft.record()};
    }
    change.done = [this, after = change.after, staging = std::move(staging)](Result<> durable) {
      if (durable) cache_.set(staging->entry, after);
      staging->entry.staging = false;
      unpin(staging->entry, durable);
      staging->done(std::move(durable));
    };
    return change;
  }

  void abandon(std::unique_ptr<Staging> staging, const Error& error) {
    scheduler_.post([staging = std::move(staging), error] {
      staging->entry.staging = false;
      --staging->entry.pins;
      staging->done(fail_about(wire::describe(staging->key), error));
    });
  }

  // For changes that a crash may undo.
  void change_at_once(const wire::ChunkKey& key, Entry& entry, ChunkState after) {
    ++entry.pins;
    commits_.add({.key = key,
                  .before = entry.state,
                  .after = after,
                  .done = [&entry](Result<> durable) { unpin(entry, durable); }},
                 GroupCommit::Pace::lazy);
    cache_.set(entry, std::move(after));
  }

  // After a failed batch the index may say either thing, so the entry stays to speak for it.
  static void unpin(Entry& entry, const Result<>& durable) {
    if (durable) --entry.pins;
  }

  template <class T>
  Result<T> from_index(Result<T> result) {
    if (!result) commits_.note_index_error(result.error());
    return result;
  }

  Result<Entry*> entry_of(const wire::ChunkKey& key) { return from_index(cache_.get(key)); }

  Result<Entry*> entry_to_change(const wire::ChunkKey& key) {
    if (commits_.fault()) return fail(*commits_.fault());
    Entry* entry = SPATE_TRY(entry_of(key));
    if (entry->staging) return fail(EBUSY, "{} is already being changed", wire::describe(key));
    return entry;
  }

  Result<const Record*> find_record(const wire::ChunkKey& key, const wire::ChunkVersion& version) {
    const ChunkState& state = SPATE_TRY(entry_of(key))->state;
    if (is_version(state.committed, version)) return state.committed.get();
    if (is_version(state.pending, version)) return state.pending.get();
    return no_such_version(key, "version", version);
  }

  // The index can be a little ahead of or behind what find() shows, so where the cache has a
  // chunk, `counts` has the last word.
  Result<std::vector<wire::ChunkKey>> scan_keys(std::string_view begin, std::string_view end,
                                                size_t limit, bool (*counts)(const ChunkState&)) {
    std::vector<wire::ChunkKey> keys;
    const auto visit = [&](std::string_view stored, auto) -> Result<bool> {
      const wire::ChunkKey key = SPATE_TRY(parse_chunk_key(stored));
      const Entry* entry = cache_.peek(key);
      if (entry == nullptr || counts(entry->state)) keys.push_back(key);
      return keys.size() < limit;
    };
    SPATE_TRY(from_index(overlay_.scan(begin, end, visit)));
    return keys;
  }

  // Forgets some expired chunks, from the expiry key `from` on, and arranges the next step.
  void sweep(std::string from) {
    if (commits_.fault()) return;
    const int64_t cutoff_s = unix_seconds(scheduler_.wall_time() - expiry_margin);
    size_t visited = 0;
    const auto has_room = [&] { return std::max(visited, commits_.backlog()) < sweep_step_chunks; };
    const auto visit = [&](std::string_view stored, auto) -> Result<bool> {
      if (!has_room()) return false;
      ++visited;
      from = std::string(stored) + '\0';
      if (const Result<> swept = forget_if_expired(stored, cutoff_s); !swept) {
        log::warning("cannot forget an expired chunk: {}", swept.error().message);
      }
      return true;
    };
    const Result<> scanned =
        from_index(overlay_.scan(std::string(from), expiry_bound(cutoff_s), visit));
    if (!scanned) log::warning("cannot list expired chunks: {}", scanned.error().message);

    const bool finished = !scanned || has_room();
    if (finished) from = range_begin(Range::expiry);
    scheduler_.post_after(finished ? sweep_interval : sweep_step_interval,
                          [this, from = std::move(from)]() mutable { sweep(std::move(from)); });
  }

  Result<> forget_if_expired(std::string_view expiry_key, int64_t cutoff_s) {
    const wire::ChunkKey key = SPATE_TRY(from_index(parse_chunk_key(expiry_key)));
    Entry& entry = *SPATE_TRY(entry_of(key));
    if (entry.staging || entry.state.pending || !entry.state.committed) return {};
    const int64_t expires_s = entry.state.committed->header->expires_s;
    if (expires_s != 0 && expires_s < cutoff_s) change_at_once(key, entry, {});
    return {};
  }

  template <class T>
  void fail_later(Callback<T> done, const Error& error) {
    scheduler_.post([done = std::move(done), error]() mutable { done(fail(error)); });
  }

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  const size_t small_change_blocks_;
  Overlay overlay_;
  RecordCache cache_;
  BlockMap map_;
  Space space_;
  SharedSync syncs_;
  Journal journal_;
  GroupCommit commits_;
  Reader reader_;
  uint32_t write_errors_ = 0;
  TimePoint last_write_error_{};
};

}  // namespace

Result<std::unique_ptr<ChunkStore>> open_block_store(io::Scheduler& scheduler, io::Disk& disk,
                                                     kv::Index& index, io::JournalFile& journal,
                                                     BlockStoreOptions options) {
  auto store = std::make_unique<BlockStore>(scheduler, disk, index, journal, std::move(options));
  SPATE_TRY(store->open());
  return store;
}

}  // namespace spate::chunk
