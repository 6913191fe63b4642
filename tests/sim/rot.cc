#include "sim/rot.h"

#include "chunk/overlay.h"

namespace spate::sim {
namespace {

// What a replica would come back with.
chunk::Overlay durable_view(Cluster& cluster, Drive& drive) {
  chunk::Overlay overlay(cluster.node_of(drive.id)->process, drive.disk, drive.index);
  chunk::JournalContents journal = chunk::read_journal(drive.journal, drive.index).value();
  for (auto& [place, entry] : journal.records) overlay.apply(place.sequence, std::move(entry));
  return overlay;
}

}  // namespace

bool Rot::is_settled(const wire::ChunkKey& key) {
  std::optional<wire::ChunkVersion> version;
  size_t copies = 0;
  for (const wire::ChainMember& member : cluster_.routing().chain(key.chain())->members) {
    if (!is_in_sync(member)) continue;
    Drive* drive = cluster_.drive(member.disk());
    if (drive == nullptr) return false;
    chunk::Overlay durable = durable_view(cluster_, *drive);
    const chunk::ChunkState state = chunk::load_state(durable, key).value();
    if (state.pending || !state.committed || state.committed->header->length == 0) return false;
    if (version && *version != state.committed->header->version) return false;
    version = state.committed->header->version;
    ++copies;
  }
  return copies > 1;
}

void Rot::strike(const wire::ChunkKey& key) {
  const auto& members = cluster_.routing().chain(key.chain())->members;
  const wire::ChainMember& member = members[world_.below(members.size())];
  if (!is_in_sync(member) || !is_settled(key)) return;
  if (remains() && damage_.front().disk != member.disk()) return;

  Drive& drive = *cluster_.drive(member.disk());
  chunk::Overlay durable = durable_view(cluster_, drive);
  const auto record = chunk::load_state(durable, key).value().committed;
  const size_t position = world_.below(record->header->length);
  const uint64_t block = chunk::blocks_of(record.get())[position / block_bytes];
  const uint64_t offset = block * block_bytes + position % block_bytes;
  if (block == chunk::hole || durable.holds(block) || drive.disk.is_flipped(offset)) return;
  world_.trace("byte {} of {} rots on {}", position, describe(key),
               cluster_.node_of(drive.id)->process.name());
  world_.count("bits_rotted");
  drive.disk.flip(offset);
  damage_.push_back({drive.id, key, offset});
}

bool Rot::remains() {
  std::erase_if(damage_, [&](const Damage& damage) {
    Drive* drive = cluster_.drive(damage.disk);
    if (drive == nullptr || !drive->disk.is_flipped(damage.offset)) return true;
    chunk::Overlay durable = durable_view(cluster_, *drive);
    const chunk::Blocks used =
        chunk::blocks_only_in(chunk::load_state(durable, damage.key).value(), {});
    return std::ranges::find(used, damage.offset / block_bytes) == used.end();
  });
  return !damage_.empty();
}

void Rot::spare_last_copies() {
  if (!remains()) return;
  for (const Damage& damage : damage_) {
    const auto& members = cluster_.routing().chain(damage.key.chain())->members;
    const bool has_peer = std::ranges::any_of(members, [&](const wire::ChainMember& member) {
      return is_in_sync(member) && member.disk() != damage.disk;
    });
    if (has_peer) continue;
    world_.trace("the rot in {} is undone", describe(damage.key));
    cluster_.drive(damage.disk)->disk.flip(damage.offset);
  }
}

}  // namespace spate::sim
