#include "kv/restore.h"

#include <fmt/chrono.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/stores.h"
#include "cluster/election.h"
#include "cluster/records.h"
#include "kv/backup_file.h"

namespace spate::cli {
namespace {

struct RestoreFlags {
  std::string file;
  std::string store;
  bool check = false;
  bool json = false;
};

// Gives when the backup was begun.
Result<WallTime> read_backup(const std::string& file, std::string verb,
                             const std::function<Result<>(const wire::MutationsT&)>& take) {
  kv::BackupReader reader = SPATE_TRY(kv::BackupReader::open(file));
  Progress progress(std::move(verb));
  uint64_t position_bytes = 0;
  while (const std::optional<wire::MutationsT> part = SPATE_TRY(reader.next())) {
    SPATE_TRY(take(*part));
    progress.add_bytes(reader.position_bytes() - position_bytes);
    position_bytes = reader.position_bytes();
  }
  return reader.begun_at();
}

// Gives the store's name.
Result<std::string> restore_into(const kv::StoreUrl& url, const std::string& file) {
  const std::unique_ptr<kv::Engine> store = SPATE_TRY(url.open());
  Result<kv::Restore> restore = kv::Restore::begin(*store);
  if (!restore) return fail_about(store->name(), restore.error());
  SPATE_TRY(read_backup(file, "restored", std::bind_front(&kv::Restore::apply, &*restore)));
  SPATE_TRY(restore->finish([](kv::Transaction& transaction) {
    cluster::vacate_manager(transaction);
    return cluster::mark_restored(transaction);
  }));
  return store->name();
}

Result<> run_restore(const RestoreFlags& flags) {
  std::optional<kv::StoreUrl> url;
  if (!flags.check) url = SPATE_TRY(kv::StoreUrl::parse(SPATE_TRY(store_or_default(flags.store))));
  // The whole file is checked before the store is touched.
  const WallTime begun_at =
      SPATE_TRY(read_backup(flags.file, "checked", [](const auto&) { return Result<>(); }));
  const std::string begun = fmt::format("{:%FT%TZ}", fmt::gmtime(unix_seconds(begun_at)));

  JsonObject summary;
  summary.set("file", flags.file).set("begun", begun);
  std::string text = fmt::format("{} is a whole backup, from {}\n", printable(flags.file), begun);
  if (url) {
    const std::string name = SPATE_TRY(restore_into(*url, flags.file));
    summary.set("store", name);
    text = fmt::format("Restored the metadata of {} into {}\n", begun, printable(name));
  }
  return flags.json ? print_json(summary) : print(text);
}

}  // namespace

void add_restore(Program& program) {
  Command& command = program.add("restore", "Put a backup of the metadata into an empty store");
  auto& flags = command.make<RestoreFlags>();
  command.argument("FILE", flags.file, "The backup").require();
  command.option("--store", as_text(flags.store, "URL"),
                 "The store, on any engine (default: $SPATE_STORE)");
  command.toggle("--check", flags.check, "Only verify the file");
  command.toggle("--json", flags.json, "Print one JSON object");
  command.on_run([&flags] { return run_restore(flags); });
}

}  // namespace spate::cli
