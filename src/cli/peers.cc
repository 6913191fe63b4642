// spate peers: lists the clients that keep caches.
#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "client/client.h"

namespace spate::cli {
namespace {

struct PeersFlags {
  ClusterFlags cluster;
  bool json = false;
};

JsonObject peer_json(const wire::PeerT& peer, const wire::PeerCountersT& counters) {
  JsonObject object;
  object.set("group", peer.group).set("host", peer.host).set("address", peer.address);
  object.set("folder", peer.folder).set("size_bytes", peer.size_bytes);
  object.set("local_bytes", counters.local_bytes).set("peer_bytes", counters.peer_bytes);
  object.set("origin_bytes", counters.origin_bytes).set("damaged_blocks", counters.damaged_blocks);
  object.set("disk_errors", counters.disk_errors).set("peer_errors", counters.peer_errors);
  return object;
}

Result<> run_peers(const PeersFlags& flags) {
  const wire::PeersReplyT all = SPATE_TRY(SPATE_TRY(flags.cluster.connect())->peers());
  constexpr auto row = "{:<12} {:<20} {:>10} {:>10} {:>10} {:>10} {:>7} {:>11} {:>11}  {}\n";
  std::string text = fmt::format(row, "GROUP", "HOST", "SIZE", "LOCAL", "PEERS", "ORIGIN",
                                 "DAMAGED", "DISK ERRORS", "PEER ERRORS", "FOLDER");
  std::vector<JsonObject> objects;
  for (const auto& peer : all.peers) {
    const wire::PeerCountersT counters = peer->counters ? *peer->counters : wire::PeerCountersT{};
    objects.push_back(peer_json(*peer, counters));
    text += fmt::format(row, peer->group.empty() ? "-" : displayed(peer->group),
                        displayed(peer->host), format_size(peer->size_bytes),
                        format_size(counters.local_bytes), format_size(counters.peer_bytes),
                        format_size(counters.origin_bytes), counters.damaged_blocks,
                        counters.disk_errors, counters.peer_errors, displayed(peer->folder));
  }
  return flags.json ? print_json(JsonObject().set("peers", objects)) : print(text);
}

}  // namespace

void add_peers(Program& program) {
  Command& command =
      program.add("peers", "List the clients that keep caches, with their hits and faults");
  auto& flags = command.make<PeersFlags>();
  command.toggle("--json", flags.json, "Print JSON");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_peers(flags); });
}

}  // namespace spate::cli
