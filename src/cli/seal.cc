// spate seal and spate unseal: make a directory immutable, show its seals, and undo one.
#include <algorithm>

#include "base/text.h"
#include "cli/cluster_file.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "client/sealing.h"

namespace spate::cli {
namespace {

constexpr Duration first_seal_report_delay = 1500ms;
constexpr Duration seal_report_interval = 3s;

struct SealFlags {
  ClusterFlags cluster;
  std::string path;
  bool status = false;
  bool json = false;
};

std::string_view seal_state_name(wire::SealState state) {
  if (state == wire::SealState::sealed) return "sealed";
  if (state == wire::SealState::unsealing) return "unsealing";
  return state == wire::SealState::blocked ? "blocked" : "sealing";
}

std::string describe_seal(const wire::SealStatusT& seal, uint64_t listed = 0) {
  switch (seal.state) {
    case wire::SealState::freezing:
      return fmt::format("{} inodes frozen so far, {} of them waiting for the storage nodes",
                         seal.inodes, seal.unfenced_files);
    case wire::SealState::frozen:
      if (listed == 0) return fmt::format("{} inodes frozen, and no manifest yet", seal.inodes);
      return fmt::format("{} of {} inodes in the manifest", std::min(listed, seal.inodes),
                         seal.inodes);
    case wire::SealState::unsealing:
      return fmt::format("waiting for {} client{} to let go of the manifest", seal.clients,
                         seal.clients == 1 ? "" : "s");
    case wire::SealState::blocked:
      return seal.obstacle ? seal.obstacle->message : "";
    case wire::SealState::sealed:
      break;
  }
  return fmt::format("{} inode{}, and a manifest of {}", seal.inodes, seal.inodes == 1 ? "" : "s",
                     format_size(seal.manifest_bytes));
}

client::SealProgress seal_reporter(const std::string& shown) {
  return [&shown, next = std::chrono::steady_clock::now() + first_seal_report_delay](
             const wire::SealStatusT& seal, uint64_t listed) mutable {
    const TimePoint now = std::chrono::steady_clock::now();
    if (now < next) return;
    next = now + seal_report_interval;
    report(
        fmt::format("{} {}: {}", seal_state_name(seal.state), shown, describe_seal(seal, listed)));
  };
}

JsonObject seals_json(const wire::SealReplyT& reply) {
  std::vector<JsonObject> seals;
  for (const auto& seal : reply.seals) {
    JsonObject& entry = seals.emplace_back();
    entry.set("path", seal->path).set("state", seal_state_name(seal->state));
    entry.set("inodes", seal->inodes).set("manifest_bytes", seal->manifest_bytes);
    if (seal->state == wire::SealState::unsealing) entry.set("clients", seal->clients);
    if (seal->obstacle) entry.set("obstacle", seal->obstacle->message);
  }
  JsonObject object;
  object.set("sealed", std::ranges::count(reply.seals, wire::SealState::sealed,
                                          &wire::SealStatusT::state) > 0);
  object.set("seals", seals);
  return object;
}

Result<> print_seals(const SealFlags& flags, Result<wire::SealReplyT> outcome) {
  const wire::SealReplyT reply = SPATE_TRY(about(flags.path, std::move(outcome)));
  if (flags.json) return print_json(seals_json(reply));
  if (reply.seals.empty()) return print(displayed(flags.path) + ": not sealed\n");
  std::string text;
  for (const auto& seal : reply.seals) {
    text += fmt::format("{}: {}; {}\n", displayed(seal->path), seal_state_name(seal->state),
                        describe_seal(*seal));
  }
  return print(text);
}

Result<> run_seal(const SealFlags& flags) {
  const ClusterFile file = SPATE_TRY(
      ClusterFile::find(flags.cluster, flags.path,
                        flags.status ? ClusterFile::Intent::show : ClusterFile::Intent::change));
  if (flags.status) {
    return print_seals(flags, client::seals_over(*file.client, file.caller, file.inode.id));
  }
  return print_seals(flags, client::seal_tree(*file.client, file.caller, file.inode.id,
                                              seal_reporter(flags.path)));
}

Result<> run_unseal(const SealFlags& flags) {
  const ClusterFile file =
      SPATE_TRY(ClusterFile::find(flags.cluster, flags.path, ClusterFile::Intent::change));
  return print_seals(flags, client::unseal_tree(*file.client, file.caller, file.inode.id,
                                                seal_reporter(flags.path)));
}

SealFlags& declare_seal_flags(Command& command) {
  auto& flags = command.make<SealFlags>();
  command.argument("DIR", flags.path, "spate:///dir, or a path under a mount").require();
  command.toggle("--json", flags.json, "Print one JSON object");
  flags.cluster.declare(command);
  return flags;
}

}  // namespace

void add_seal(Program& program) {
  Command& command = program.add("seal", "Make a directory immutable, and fast for many readers");
  SealFlags& flags = declare_seal_flags(command);
  command.toggle("--status", flags.status, "Only show the seals over a directory or a file");
  command.on_run([&flags] { return run_seal(flags); });
}

void add_unseal(Program& program) {
  Command& command = program.add("unseal", "Let a sealed directory change again");
  SealFlags& flags = declare_seal_flags(command);
  command.on_run([&flags] { return run_unseal(flags); });
}

}  // namespace spate::cli
