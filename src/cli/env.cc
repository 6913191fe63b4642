#include <cerrno>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/data_folder.h"
#include "cli/output.h"
#include "client/options.h"

namespace spate::cli {
namespace {

std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

Result<> run_env(const std::string& data) {
  const DataFolder located = SPATE_TRY(DataFolder::locate(data));
  const std::string& folder = located.path();
  const Result<std::string> address = read_small_file(client::address_file(folder), 4 * kib);
  if (!address && address.error().code == ENOENT) {
    return fail(ENOENT, "there is no cluster in {}; start one with 'spate up'", folder);
  }
  if (!address) return fail(address.error());
  const wire::LocalSettingsT settings =
      SPATE_TRY(located.load_settings()).value_or(wire::LocalSettingsT());
  std::string lines;
  const auto add = [&lines](std::string_view name, std::string_view value) {
    if (!value.empty()) lines += fmt::format("export {}={}\n", name, shell_quoted(value));
  };
  add("SPATE_CLUSTER", trim(*address));
  add("SPATE_KEY_FILE", client::key_file(folder));
  add("SPATE_TRANSPORT", settings.transport);
  add("SPATE_RDMA_DEVICES", settings.rdma_devices);
  add("SPATE_RDMA_PROVIDER", settings.rdma_provider);
  return print(lines);
}

}  // namespace

void add_env(Program& program) {
  Command& command = program.add("env", "Print the shell lines that select a local cluster");
  auto& data = command.make<std::string>();
  declare_data_flag(command, data);
  command.on_run([&data] { return run_env(data); });
}

}  // namespace spate::cli
