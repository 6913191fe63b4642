#include <cerrno>

#include "cli/commands.h"
#include "cli/local_stop.h"

namespace spate::cli {
namespace {

Result<> run_down(const std::string& data) {
  const DataFolder folder = SPATE_TRY(DataFolder::locate(data));
  const Result<FileDescriptor> lock = folder.lock();
  if (!lock && lock.error().code == ENOENT) return {};
  if (!lock) return fail(lock.error());
  // Damaged settings are no reason to leave a cluster running, but a stranger's folder is not ours.
  const auto settings = folder.load_settings();
  if (!settings && settings.error().code == ENOTEMPTY) return fail(settings.error());
  return stop_cluster(folder, IfBusy::refuse);
}

}  // namespace

void add_down(Program& program) {
  Command& command = program.add("down", "Unmount and stop a local cluster; its data stays");
  auto& data = command.make<std::string>();
  declare_data_flag(command, data);
  command.on_run([&data] { return run_down(data); });
}

}  // namespace spate::cli
