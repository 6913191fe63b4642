// Sends changes to the heads of chains, retrying until a deadline, after which they give EIO.
// It belongs to one Scheduler.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "client/chunk_reader.h"

namespace spate::client {

struct ChunkWrite {
  wire::ChunkKey key;
  uint32_t offset = 0;
  Buffer data;
  // Gives a grant for this write, on any thread. `refused` is null, or the one that proved stale.
  std::function<void(const GrantPtr& refused, Callback<GrantPtr>)> authorize;
  // Gets the epoch under which every replica has stored the bytes.
  Callback<Epoch> done;
  // In place of `data`: so many bytes become a hole.
  uint32_t punch_bytes = 0;
  // If set, says on any thread whether the write may be sent again. Its lock may be gone by then.
  std::function<void(Callback<>)> before_resend;
};

class ChunkWriter {
 public:
  ChunkWriter(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing,
              ClientId client, Duration deadline);

  // Writes to one chunk are applied in the order given, each once. All of a client's writes to a
  // chunk must go through the same ChunkWriter.
  void write(ChunkWrite write);

  // Up to wire::max_cuts_per_request. Succeeds once every replica has them all.
  void cut(ChainId chain, std::vector<wire::Cut> cuts, Callback<> done);
  void add_traffic_to(TrafficByNode& traffic) const;

 private:
  struct Queued {
    ChunkWrite write;
    Retry retry;
  };

  void authorize_first(const wire::ChunkKey& key, const GrantPtr& refused);
  void send_first(const wire::ChunkKey& key, GrantPtr grant);
  void watch_for_failed_heads();
  void count_written(ChainId chain, size_t bytes);
  void finish_first(const wire::ChunkKey& key, Result<Epoch> result);
  void resend(wire::WriteRequestT request, Buffer payload, Retry retry, Callback<> done);
  void resend(wire::CutRequestT request, Buffer payload, Retry retry, Callback<> done);
  template <class Request>
  void send_to_head(Request request, Buffer payload, Retry retry, Callback<> done);

  io::Scheduler& scheduler_;
  io::Network& network_;
  RoutingSource& routing_;
  const ClientId client_;
  const Duration deadline_;
  Random random_;
  uint64_t last_sequence_ = 0;
  std::multimap<TimePoint, NodeId> calls_;  // Those outstanding, by when they began.
  RoutingVersion watched_version_{};
  bool watching_ = false;
  std::map<NodeId, uint64_t> written_bytes_;
  std::map<wire::ChunkKey, std::deque<Queued>> lines_;  // The first of each is under way.
};

}  // namespace spate::client
