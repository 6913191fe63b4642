#include <cerrno>

#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/fsck_check.h"
#include "cli/output.h"

namespace spate::cli {
namespace {

struct FsckFlags {
  ClusterFlags cluster;
  bool deep = false;
  bool json = false;
};

Result<> run_fsck(const FsckFlags& flags) {
  client::Options options = SPATE_TRY(flags.cluster.options());
  io::ClusterKey key = SPATE_TRY(client::load_key(options));
  FsckCluster cluster(options, std::move(key));
  FsckReport found;
  Result<> finished;
  {
    Progress progress("checked");
    finished = check_cluster(cluster, flags.deep, found, progress);
  }
  // An unfinished check may show problems, but must never say that there are none.
  if (finished || !found.is_clean()) {
    SPATE_TRY(flags.json ? print_json(found.to_json()) : print(found.to_text()));
  }
  if (!finished) return fail_about("the check could not be finished", finished.error());
  return found.is_clean() ? Result<>() : fail(Error{EIO, ""});
}

}  // namespace

void add_fsck(Program& program) {
  Command& command = program.add("fsck", "Check metadata, replicas and leaked chunks");
  auto& flags = command.make<FsckFlags>();
  flags.cluster.declare(command);
  command.toggle("--deep", flags.deep, "Also read every chunk on every replica, and repair damage");
  command.toggle("--json", flags.json, "Print one JSON object");
  command.on_run([&flags] { return run_fsck(flags); });
}

}  // namespace spate::cli
