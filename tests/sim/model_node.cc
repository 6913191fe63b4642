#include "sim/model_node.h"

#include "sim/cluster.h"
#include "sim/verdict.h"

namespace spate::sim {
namespace {

constexpr uint64_t model_disk_bytes = 14 * kib * gib;

uint64_t size_in(const ChainBytes& sizes, ChainId chain) {
  const auto found = sizes.find(chain);
  return found == sizes.end() ? 0 : found->second;
}

}  // namespace

ModelNode::ModelNode(World& world, Network& network, std::string name, size_t disk_count,
                     const ChainBytes& sizes)
    : process(world, std::move(name)),
      disks(disk_count),
      network_(network),
      sizes_(sizes),
      caller_(network.connect(process)) {
  std::vector<chain::NodeAgent::Disk> ports;
  for (Disk& disk : disks) {
    disk.id = DiskId{world.draw() | 1};
    ports.push_back({.status = [this, &disk] { return status_of(disk); },
                     .join = [&disk](ClusterId cluster) -> Result<> {
                       disk.label = cluster;
                       return {};
                     },
                     .renew = [this](auto routing, auto) { take_routing(std::move(routing)); }});
  }
  network.listen(process, [this](auto request, auto done) { done(answer(request)); });
  agent_ = std::make_unique<chain::NodeAgent>(
      process, *caller_,
      chain::NodeAgent::Options{{manager_address},
                                process.name(),
                                1,
                                "",
                                [](const Error& error) { fail_seed(error.message); }},
      std::move(ports));
}

void ModelNode::fail() {
  process.crash();
  network_.stop_listening(process, /*machine_lives=*/false);
  agent_.reset();
  caller_.reset();
}

void ModelNode::take_routing(cluster::RoutingPtr routing) {
  if (routing == routing_) return;
  routing_ = std::move(routing);
  std::unordered_map<DiskId, Disk*> own;
  for (Disk& disk : disks) {
    disk.chains.clear();
    own[disk.id] = &disk;
  }
  for (const auto& chain : routing_->message().chains) {
    for (const wire::ChainMember& member : chain->members) {
      if (own.contains(member.disk())) own[member.disk()]->chains.push_back(chain.get());
    }
  }
}

void ModelNode::advance_syncs(Disk& disk, wire::DiskReportT& report) {
  std::vector<const wire::ChainT*> sources;
  for (const wire::ChainT* chain : disk.chains) {
    const auto next = std::ranges::find(chain->members, disk.id, &wire::ChainMember::disk) + 1;
    if (next != chain->members.end() && next->state() == wire::ReplicaState::syncing) {
      sources.push_back(chain);
    }
  }
  const Duration passed = process.now() - std::exchange(disk.synced_until, process.now());
  const auto budget = static_cast<uint64_t>(
      to_seconds(passed) * static_cast<double>(chain::DiskOptions().resync_bytes_per_s));
  const std::map<ChainVersion, uint64_t> before = std::exchange(disk.syncs, {});
  for (const wire::ChainT* chain : sources) {
    const uint64_t size = size_in(sizes_, chain->id);
    uint64_t& copied = disk.syncs[chain->version];
    if (const auto known = before.find(chain->version); known != before.end()) {
      copied = std::min(known->second + budget / sources.size(), size);
      disk.sent_bytes += copied - known->second;
    }
    report.resyncs.emplace_back(chain->version, copied, chain->id, copied == size);
  }
}

chain::DiskStatus ModelNode::status_of(Disk& disk) {
  chain::DiskStatus status{.routing_version = routing_->version()};
  wire::DiskReportT& report = status.report;
  report.id = disk.id;
  report.cluster = disk.label;
  report.path = fmt::format("/disk{}", &disk - disks.data());
  report.capacity_bytes = model_disk_bytes;
  for (const wire::ChainT* chain : disk.chains) {
    report.used_bytes +=
        report.chains.emplace_back(size_in(sizes_, chain->id), chain->id).used_bytes();
  }
  advance_syncs(disk, report);
  return status;
}

// Every chunk is empty.
Result<io::Reply> ModelNode::answer(const io::Request& request) {
  const auto batch = SPATE_TRY(wire::decode<wire::ReadRequestT>(request.message.span()));
  for (const wire::ReadItem& item : batch.items) {
    const wire::ChainT* chain = routing_->chain(item.chain());
    if (chain == nullptr || chain->version != item.chain_version()) {
      return spate::fail(EREMCHG, "the chain has another version here");
    }
  }
  reads += batch.items.size();
  return io::Reply{wire::encode(wire::ReadReplyT{}), std::vector<Buffer>(batch.items.size())};
}

}  // namespace spate::sim
