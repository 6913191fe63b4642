// Bit rot that the cluster has promised to survive: on one disk at a time, in blocks of which other
// in-sync replicas have good copies.
#pragma once

#include "sim/cluster.h"

namespace spate::sim {

class Rot {
 public:
  Rot(World& world, Cluster& cluster) : world_(world), cluster_(cluster) {}

  // Flips a bit in one replica of the chunk, if that is safe now.
  void strike(const wire::ChunkKey& key);
  // Whether any chunk still has a flipped bit.
  bool remains();
  // Takes back the damage to any replica that has become its chain's only one in sync.
  void spare_last_copies();

 private:
  struct Damage {
    DiskId disk;
    wire::ChunkKey key;
    uint64_t offset;
  };

  bool is_settled(const wire::ChunkKey& key);

  World& world_;
  Cluster& cluster_;
  std::vector<Damage> damage_;
};

}  // namespace spate::sim
