#include <cerrno>

#include "base/random.h"
#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/server_calls.h"
#include "cli/stores.h"
#include "kv/backup_file.h"
#include "wire/store.h"

namespace spate::cli {
namespace {

struct BackupFlags {
  std::string file;
  ClusterFlags cluster;
  std::string store;
  bool json = false;
};

class CopyFromServer final : public kv::Copy {
 public:
  explicit CopyFromServer(ServerCalls& servers) : servers_(servers) {}

  Result<std::optional<wire::MutationsT>> next() override {
    wire::CopyReplyT reply = SPATE_TRY(servers_.call_meta(request_));
    ++request_.part;
    request_.snapshot = reply.snapshot;
    if (!reply.mutations) return std::nullopt;
    return std::move(*reply.mutations);
  }

 private:
  ServerCalls& servers_;
  wire::CopyRequestT request_{.copy = unique_id()};
};

Result<> write_backup(kv::Copy& copy, const BackupFlags& flags) {
  const StopSignals signals;  // So that the unfinished file is removed.
  kv::BackupWriter writer =
      SPATE_TRY(kv::BackupWriter::create(flags.file, io::Clock().wall_time()));
  {
    Progress progress("backed up");
    while (std::optional<wire::MutationsT> part = SPATE_TRY(copy.next())) {
      if (signals.wait_for(0s)) return fail(EINTR, "interrupted; no backup was made");
      const uint64_t before = writer.size_bytes();
      SPATE_TRY(writer.append(*std::move(part)));
      progress.add_bytes(writer.size_bytes() - before);
    }
    SPATE_TRY(writer.finish());
  }
  if (flags.json) {
    return print_json(JsonObject().set("file", flags.file).set("size_bytes", writer.size_bytes()));
  }
  return print(fmt::format("Backed up the metadata to {} ({})\n", printable(flags.file),
                           format_size(writer.size_bytes())));
}

Result<> run_backup(const BackupFlags& flags) {
  if (flags.store.empty()) {
    const client::Options options = SPATE_TRY(flags.cluster.options());
    ServerCalls servers(options, SPATE_TRY(client::load_key(options)));
    CopyFromServer copy(servers);
    return write_backup(copy, flags);
  }
  auto store = open_existing_store(SPATE_TRY(kv::StoreUrl::parse(flags.store)));
  if (!store && store.error().code == EBUSY) {
    store.error().message += "; leave out --store, to back it up through its meta server";
  }
  if (!store) return fail(store.error());
  return write_backup(*SPATE_TRY((*store)->begin_copy()), flags);
}

}  // namespace

void add_backup(Program& program) {
  Command& command = program.add("backup", "Write a consistent copy of the metadata to a file");
  auto& flags = command.make<BackupFlags>();
  command.argument("FILE", flags.file, "A new file, or an earlier backup to replace").require();
  flags.cluster.declare(command);
  command.option("--store", as_text(flags.store, "URL"),
                 "Read this store itself, rather than through a meta server");
  command.toggle("--json", flags.json, "Print one JSON object");
  command.on_run([&flags] { return run_backup(flags); });
}

}  // namespace spate::cli
