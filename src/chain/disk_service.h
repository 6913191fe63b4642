// The storage procedures for one disk. It checks what arrives, and carries out the decisions of
// rules.h and replica.h against a chunk store and a network, real or simulated. It belongs to one
// Scheduler. A callback may run inside the call.
#pragma once

#include <memory>

#include "chain/replica.h"
#include "io/clock.h"
#include "io/rpc.h"

namespace spate::chain {

class DiskService {
 public:
  // `pending` is the store's pending_keys().
  DiskService(DiskId disk, chunk::ChunkStore& store, io::Scheduler& scheduler, io::Network& network,
              const std::vector<wire::ChunkKey>& pending, DiskOptions options = {});

  // The disk answers reads until `lease_end`, by its Scheduler's clock.
  void renew(cluster::RoutingPtr routing, TimePoint lease_end);

  // `grant` must last until `done` runs.
  void read(const wire::ReadItem& item, const wire::GrantT& grant,
            Callback<chunk::ChunkBytes> done);
  void write(wire::WriteRequestT request, Buffer data, Callback<> done);
  void update(wire::UpdateRequestT request, Buffer data, Callback<> done);
  void cut(wire::CutRequestT request, Callback<> done);
  Result<wire::VersionReplyT> version(const wire::VersionRequestT& request);

  DiskStatus status() const;

 private:
  View view() const { return {disk_, *routing_, store_, scheduler_.wall_time()}; }
  void continue_read(const wire::ReadItem& item, const wire::GrantT& grant,
                     const std::optional<wire::ChunkVersion>& tail_committed,
                     Callback<chunk::ChunkBytes> done);
  void submit(const wire::ChunkKey& key, Change change, Callback<> done);
  void call(NodeId node, io::Lane lane, io::Call call, Callback<io::Reply> done);
  void tick();

  void carry_out_effects();
  void carry_out(effect::Stage stage);
  void carry_out(effect::Forward forward);
  void carry_out(effect::Load load);
  void carry_out(effect::Commit commit);
  static void carry_out(effect::Answer answer);

  const DiskId disk_;
  chunk::ChunkStore& store_;
  io::Scheduler& scheduler_;
  io::Network& network_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
  Replica replica_;
  Counters counters_;
  bool carrying_out_ = false;
};

}  // namespace spate::chain
