// The storage procedures for one disk, and its background work. It checks what arrives, and carries
// out the decisions of rules.h and replica.h against a chunk store and a network, real or
// simulated. It belongs to one Scheduler. A callback may run inside the call.
#pragma once

#include <memory>
#include <set>

#include "chain/disk_status.h"
#include "chain/patrol.h"
#include "chain/peers.h"
#include "chain/repairer.h"
#include "chain/replica.h"
#include "chain/resync.h"
#include "chunk/shared_reads.h"

namespace spate::chain {

class DiskService {
 public:
  // `pending` is the store's pending_keys().
  DiskService(DiskId disk, chunk::ChunkStore& store, io::Scheduler& scheduler, io::Network& network,
              const std::vector<wire::ChunkKey>& pending, DiskOptions options = {});

  // The disk answers reads until `lease_end`, by its Scheduler's clock.
  void renew(cluster::RoutingPtr routing, TimePoint lease_end);
  DiskStatus status() const;

  // `grant` must last until `done` runs.
  void read(const wire::ReadItem& item, const wire::GrantT& grant,
            Callback<chunk::ChunkBytes> done);
  Result<wire::MapReplyT> map(const wire::MapRequestT& request);
  void write(wire::WriteRequestT request, Buffer data, Callback<> done);
  void update(wire::UpdateRequestT request, Buffer data, Callback<> done);
  void cut(wire::CutRequestT request, Callback<> done);
  Result<wire::VersionReplyT> version(const wire::VersionRequestT& request);
  Result<wire::InventoryReplyT> inventory(const wire::InventoryRequestT& request);
  void fetch(const wire::FetchRequestT& request, size_t room_bytes, Callback<io::Reply> done);
  void verify(const wire::VerifyRequestT& request, Callback<wire::VerifyReplyT> done);

 private:
  struct Counters {
    uint64_t reads = 0;
    uint64_t read_bytes = 0;
    uint64_t writes = 0;
    uint64_t written_bytes = 0;
    uint64_t version_queries = 0;
    uint64_t lapsed_leases = 0;
  };

  View view() const;
  Resyncer::Ports resync_ports();
  Patrol::Plan scrub_plan(Duration interval);
  Patrol::Plan drop_plan();
  void tick();

  void continue_read(const wire::ReadItem& item, const wire::GrantT& grant,
                     const std::optional<wire::ChunkVersion>& tail_committed,
                     Callback<chunk::ChunkBytes> done);
  void submit(const wire::ChunkKey& key, Change change, Callback<> done);
  void load(const wire::ChunkKey& key, const wire::ChunkHeaderT& header, Callback<Mended> done);

  void carry_out_effects();
  void carry_out(effect::Stage stage);
  void carry_out(effect::Forward forward);
  void carry_out(effect::Load load);
  void carry_out(effect::Commit commit);
  static void carry_out(effect::Answer answer);

  const DiskId disk_;
  chunk::ChunkStore& store_;
  io::Scheduler& scheduler_;
  chunk::SharedReads shared_reads_;
  Peers peers_;
  TimePoint lease_end_ = TimePoint::min();
  Replica replica_;
  Repairer repairer_;
  Resyncer resyncer_;
  Pacer scrub_pacer_;
  Patrol scrub_;
  Patrol dropper_;
  std::multiset<TimePoint> stages_begun_;
  Counters counters_;
  bool carrying_out_ = false;
};

}  // namespace spate::chain
