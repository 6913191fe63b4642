// The write side of CRAQ for one disk, as a state machine: events go in, effects come out.
//
// A chunk's changes go one at a time. Each is made durable as the pending version, and only then
// forwarded; the last replica commits it, and the others do as the acknowledgement comes back. So a
// replica always holds whatever its successor holds, and after any crash it is enough to forward
// what is still pending. A version that cannot be forwarded fails its request but stays pending,
// because it may have arrived: it is tried again in the background, or built upon by the next
// change.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>
#include <tuple>
#include <variant>
#include <vector>

#include "chain/displaced_writes.h"
#include "chain/mender.h"
#include "chain/rules.h"

namespace spate::chain {

// Each effect but Answer is followed by one event, which names the same chunk.
namespace effect {

struct Stage {  // Then on_staged().
  chunk::Mutation mutation;
  chunk::StageAs stage_as;
};

struct Forward {  // Then on_forwarded().
  NodeId node;
  size_t position;  // The successor's.
  Update update;
};

struct Load {  // The whole of a version. Then on_loaded().
  wire::ChunkKey key;
  wire::ChunkHeaderT header;
};

struct Commit {  // Then on_committed().
  wire::ChunkKey key;
  wire::ChunkVersion version;
};

struct Answer {
  Callback<> to;
  Result<> result;
};

}  // namespace effect

using Effect =
    std::variant<effect::Stage, effect::Forward, effect::Load, effect::Commit, effect::Answer>;

class Replica {
 public:
  // `pending` lists the chunks that the last run left with a pending version.
  explicit Replica(const std::vector<wire::ChunkKey>& pending);

  // `done` is never called here: it comes back in an Answer, once the chain has committed.
  void submit(const View& view, const wire::ChunkKey& key, Change change, Callback<> done);
  void on_staged(const View& view, const wire::ChunkKey& key, Result<> result);
  void on_forwarded(const View& view, const wire::ChunkKey& key, Result<> result);
  void on_loaded(const View& view, const wire::ChunkKey& key, Result<Mended> loaded);
  void on_committed(const View& view, const wire::ChunkKey& key, Result<> result);
  // Now and then, and on new routing: tries again to settle what is stuck pending.
  void on_tick(const View& view);

  // In the order in which they must be carried out.
  std::optional<Effect> take_effect();

  // The chunks from `first` to `last` that have a change under way.
  std::vector<wire::ChunkKey> changing_chunks(const wire::ChunkKey& first,
                                              const wire::ChunkKey& last) const;
  // Those, and the ones that a change which failed has left pending.
  std::vector<wire::ChunkKey> unfinished_chunks(const wire::ChunkKey& first,
                                                const wire::ChunkKey& last) const;
  // Whether a change that began under another version of the chain is still under way.
  bool has_older_changes(ChainId chain, ChainVersion version) const;
  size_t unsettled_chunks() const { return unsettled_.size(); }

 private:
  struct Queued {
    Change change;
    Callback<> done;  // Null for the replica's own Settle.
  };

  // How far the change under way has come.
  struct Progress {
    ChainVersion chain_version{};  // When it began.
    bool needs_quorum = false;
    std::optional<Update> to_forward;            // Once it is durable.
    std::optional<wire::ChunkVersion> replaces;  // At a syncing successor.
    bool sent_whole = false;
  };

  // The changes of one chunk. The first is under way.
  struct Line {
    std::list<Queued> queue;  // Most hold one, for which a deque would allocate far more.
    Progress progress;
  };

  void screen(const View& view, wire::UpdateRequestT& update);

  // These give false if there turns out to be nothing to wait for.
  Result<bool> begin(const View& view, const wire::ChunkKey& key, Line& line);
  Result<bool> follow(const View& view, const wire::ChunkKey& key, Finish plan);
  Result<bool> follow(const View& view, const wire::ChunkKey& key, Apply plan);
  Result<bool> follow(const View& view, const wire::ChunkKey& key, Replace plan);
  Result<bool> follow(const View& view, const wire::ChunkKey& key, Keep plan);
  Result<bool> forward(const View& view, Update update);
  Result<bool> load_latest(const View& view, const wire::ChunkKey& key);
  Result<bool> commit_pending(const View& view, const wire::ChunkKey& key);

  // Goes on to the next change, unless this one is still under way.
  void proceed(const View& view, const wire::ChunkKey& key, Result<bool> under_way);
  void answer_first(const View& view, const wire::ChunkKey& key, Line& line, Result<> result);
  void settle_some(const View& view);

  std::map<wire::ChunkKey, Line> lines_;
  std::deque<Effect> effects_;
  uint64_t last_sequence_ = 0;
  std::set<wire::ChunkKey> unsettled_;
  std::set<wire::ChunkKey> round_;  // Those still to be tried before the next tick.
  // Versions from before a resync that the predecessor has shown, during it, that it has too.
  std::set<std::tuple<wire::ChunkKey, wire::ChunkVersion, ChainVersion>> vouched_;
  DisplacedWrites displaced_;
  size_t settling_ = 0;
  bool choosing_ = false;
};

}  // namespace spate::chain
