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
  const std::string folder = SPATE_TRY(DataFolder::locate(data)).path();
  const Result<std::string> address = read_small_file(client::address_file(folder), 4 * kib);
  if (!address && address.error().code == ENOENT) {
    return fail(ENOENT, "there is no cluster in {}; start one with 'spate up'", folder);
  }
  if (!address) return fail(address.error());
  return print(fmt::format("export SPATE_CLUSTER={}\nexport SPATE_KEY_FILE={}\n",
                           shell_quoted(trim(*address)), shell_quoted(client::key_file(folder))));
}

}  // namespace

void add_env(Program& program) {
  Command& command = program.add("env", "Print the shell lines that select a local cluster");
  auto& data = command.make<std::string>();
  declare_data_flag(command, data);
  command.on_run([&data] { return run_env(data); });
}

}  // namespace spate::cli
