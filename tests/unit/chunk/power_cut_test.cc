// Seeded mutations, commits and reads, all at once and against a model, with power cuts between
// any two tasks.
#include <gtest/gtest.h>

#include <map>

#include "chunk/overlay.h"
#include "support/memory_chunk_store.h"
#include "support/mutations.h"

namespace spate::chunk {
namespace {

using namespace spate::testing;

constexpr uint32_t chunk_count = 6;
constexpr uint32_t max_length = 10 * block_bytes;

// The sequences of a chunk's versions. Zero stands for none.
struct State {
  uint64_t committed = 0;
  uint64_t pending = 0;

  bool operator==(const State&) const = default;
};

struct ModelChunk {
  State shown;
  // What the chunk may be after a power cut, apart from `shown`.
  std::vector<State> undone;
  std::optional<State> under_way;
};

class Workload {
 public:
  explicit Workload(uint64_t seed)
      : random_(seed),
        // A cache that holds little and a capacity that is often reached.
        // So is the end of the journal, and some changes are too large for it.
        memory_(scheduler_,
                {.capacity_bytes = 36 * block_bytes,
                 .record_cache_bytes = 1500,
                 .small_change_bytes = seed % 4 * 3 * block_bytes},
                seed, seed % 3 == 0 ? 32 * kib : 256 * kib) {
    memory_.disk().max_delay = Duration(random_.below(3'000'000));
    memory_.journal().max_delay = Duration(random_.below(3'000'000));
    memory_.disk().read_delay = Duration(random_.below(20'000'000));
    memory_.index().max_delay = Duration(random_.below(3'000'000));
  }

  // Returns a digest of all that happened.
  uint64_t run(int steps) {
    for (int step = 0; step < steps && !::testing::Test::HasFailure(); ++step) {
      const auto index = static_cast<uint32_t>(random_.below(chunk_count));
      const uint64_t choice = random_.below(200);
      if (choice == 0) {
        cut_power();
      } else if (choice < 30) {
        stage(index);
      } else if (choice < 45) {
        commit(index);
      } else if (choice < 60) {
        read(index);
      } else {
        scheduler_.step(25ms);
      }
    }
    scheduler_.advance(10s);
    for (const ModelChunk& chunk : chunks_) EXPECT_FALSE(chunk.under_way);
    check_space();
    EXPECT_GT(acknowledged_, 0U);
    return digest_;
  }

 private:
  ChunkStore& store() { return memory_.store(); }

  // Often on a block's edge, or next to it.
  uint32_t pick(uint64_t most) {
    uint64_t value = random_.below(most + 1);
    if (random_.below(2) == 0) value = round_down(value, block_bytes) + random_.below(4) / 3;
    return static_cast<uint32_t>(std::min(value, most));
  }

  void stage(uint32_t index) {
    ModelChunk& chunk = chunks_[index];
    if (chunk.under_way) return;
    std::string bytes = contents_[std::max(chunk.shown.committed, chunk.shown.pending)];
    const auto keep = static_cast<uint32_t>(random_.below(3) ? bytes.size() : pick(bytes.size()));
    const uint32_t offset = random_.below(4) == 0 ? keep : pick(max_length);
    const std::string data =
        random_bytes(random_.below(4) == 0 ? 0 : pick(max_length - offset), random_.next());
    const uint64_t sequence = ++last_sequence_;
    Mutation mutation = make_mutation(chunk_at(index), sequence, keep, offset, data);
    if (data.empty() && random_.below(2) == 0) mutation.header.length = keep;
    if (random_.below(4) == 0) mutation.data = Buffer::copy_of(data);  // Not aligned.

    bytes.resize(keep);
    bytes.resize(mutation.header.length);
    if (!data.empty()) bytes.replace(offset, data.size(), data);
    if (data.empty() && !bytes.empty() && random_.below(2) == 0) {
      const uint32_t from = pick(bytes.size() - 1);
      const uint32_t size = std::max(pick(bytes.size() - from), 1U);
      mutation.holes = {{from, from + size}};
      bytes.replace(from, size, size, '\0');
    }
    contents_[sequence] = bytes;
    const bool as_pending = random_.below(3) != 0;
    chunk.under_way = as_pending ? State{chunk.shown.committed, sequence} : State{sequence, 0};

    store().stage(
        std::move(mutation), as_pending ? StageAs::pending : StageAs::committed,
        [this, &chunk, sequence, has_data = !data.empty()](Result<> result) {
          const State staged = *std::exchange(chunk.under_way, std::nullopt);
          digest_ = mix64(digest_ + sequence + scheduler_.now().time_since_epoch().count());
          if (!result) {
            EXPECT_TRUE(has_data && result.error().code == ENOSPC) << result.error().message;
            return;
          }
          chunk.shown = staged;
          chunk.undone.clear();
          acknowledged_ = std::max(acknowledged_, sequence);
        });
  }

  void commit(uint32_t index) {
    ModelChunk& chunk = chunks_[index];
    if (chunk.under_way || chunk.shown.pending == 0) return;
    must(store().commit(chunk_at(index), version_at(chunk.shown.pending)));
    chunk.undone.push_back(std::exchange(chunk.shown, {chunk.shown.pending, 0}));
  }

  void read(uint32_t index) {
    const State state = find(index);
    EXPECT_EQ(state, chunks_[index].shown);
    const uint64_t sequence = random_.below(2) == 0 ? state.committed : state.pending;
    if (sequence != 0) check_read(index, sequence, pick(max_length), pick(max_length));
  }

  void check_read(uint32_t index, uint64_t sequence, uint32_t offset, uint32_t length) {
    store().read(chunk_at(index), version_at(sequence), offset, length,
                 [=, this](Result<ChunkBytes> result) {
                   const ChunkBytes read = must(std::move(result));
                   const std::string& bytes = contents_[sequence];
                   EXPECT_TRUE(read.data.view() ==
                               bytes.substr(std::min<size_t>(offset, bytes.size()), length));
                   EXPECT_TRUE(checksums_match(wire::checksum_salt(chunk_at(index)), offset,
                                               read.data.span(), read.checksums));
                 });
  }

  State find(uint32_t index) {
    const Versions versions = must(store().find(chunk_at(index)));
    return {versions.committed ? versions.committed->version.sequence() : 0,
            versions.pending ? versions.pending->version.sequence() : 0};
  }

  void cut_power() {
    memory_.cut_power();
    std::vector<wire::ChunkKey> pending;
    for (uint32_t index = 0; index < chunk_count; ++index) {
      ModelChunk& chunk = chunks_[index];
      const State state = find(index);
      EXPECT_TRUE(state == chunk.shown || state == chunk.under_way ||
                  std::ranges::count(chunk.undone, state) > 0);
      chunk = {.shown = state};
      for (const uint64_t sequence : {state.committed, state.pending}) {
        if (sequence != 0) check_read(index, sequence, 0, max_length);
      }
      if (state.pending != 0) pending.push_back(chunk_at(index));
    }
    EXPECT_EQ(must(store().pending_keys()), pending);
    EXPECT_GE(store().highest_sequence(), acknowledged_);
    check_space();
  }

  // The blocks in use are exactly those that the records name, and no two chunks share one.
  void check_space() {
    Overlay durable(scheduler_, memory_.disk(), memory_.index());
    JournalContents journal = must(read_journal(memory_.journal(), memory_.index()));
    for (auto& [place, entry] : journal.records) durable.apply(place.sequence, std::move(entry));
    std::map<uint64_t, uint32_t> owners;
    for (uint32_t index = 0; index < chunk_count; ++index) {
      const ChunkState state = must(load_state(durable, chunk_at(index)));
      for (const Record* record : {state.committed.get(), state.pending.get()}) {
        for (const uint64_t block : blocks_of(record)) {
          if (block == hole) continue;
          EXPECT_EQ(owners.emplace(block, index).first->second, index);
        }
      }
    }
    EXPECT_EQ(store().usage().used_bytes, owners.size() * block_bytes);
  }

  Random random_;
  ManualScheduler scheduler_;
  MemoryChunkStore memory_;
  std::array<ModelChunk, chunk_count> chunks_;
  std::map<uint64_t, std::string> contents_;  // By sequence.
  uint64_t last_sequence_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t digest_ = 0;
};

TEST(PowerCuts, KeepEveryAcknowledgedVersionWholeAndLeakNothing) {
  for (uint64_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Workload(seed).run(3000);
  }
}

TEST(PowerCuts, ReplayIdenticallyFromASeed) {
  EXPECT_EQ(Workload(99).run(3000), Workload(99).run(3000));
}

}  // namespace
}  // namespace spate::chunk
