// Program::run(): the only source that includes CLI11.
// clang-format off
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
// clang-format on

#include <algorithm>
#include <cstring>

#include "cli/command.h"
#include "cli/config_file.h"
#include "cli/output.h"
#include "io/handshake.h"

namespace spate::cli {
namespace {

// CLI11 reads a word such as "[a,b]" as a list, but it may be a file's name. A zero byte, which no
// real word can hold, hides the closing bracket while CLI11 has the word.
void disguise(std::string& word) {
  if (word.ends_with(']')) word += '\0';
}

std::string_view undisguised(std::string_view word) { return word.substr(0, word.find('\0')); }

std::string overview(Program& program) {
  std::string text =
      "SpateFS: shared storage for AI clusters\n"
      "Usage: spate COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : program.commands()) {
    text += fmt::format("  {:<9} {}\n", command.name(), command.summary());
  }
  return text + "\n'spate COMMAND --help' lists a command's options.\n";
}

const CLI::Option* declare(CLI::App& app, const Flag& flag) {
  const std::string help = flag.help + (flag.required ? " (required)" : "");
  if (flag.kind == Flag::Kind::toggle) return app.add_flag(flag.names, help);
  CLI::Option* option = app.add_option(flag.names, CLI::callback_t(), help);
  option->type_name(flag.value.placeholder);
  if (flag.hidden) option->group("");
  if (flag.value.takes_one_word) return option->take_all();
  if (flag.value.repeats) return option->expected(1, -1)->allow_extra_args();
  return flag.kind == Flag::Kind::option ? option->take_last() : option;
}

Result<> store(Flag& flag, const CLI::Option& option) {
  for (const std::string& word : option.results()) {
    const Result<> stored = flag.value.store(undisguised(word));
    if (!stored) return fail(misuse, "{}: {}", flag.long_name(), stored.error().message);
    flag.given = true;
  }
  return {};
}

Result<> run_command(Program& program, Command& command, std::vector<std::string> words) {
  // Not a subcommand in CLI11's sense, or a file named like another command would start that one.
  CLI::App app(command.summary(), "spate " + command.name());
  std::string config_path;
  Flag config{Flag::Kind::option, "--config", as_text(config_path, "FILE"),
              "Take flags from a TOML file too"};
  std::vector<std::pair<Flag*, const CLI::Option*>> options;
  for (Flag& flag : command.flags()) options.emplace_back(&flag, declare(app, flag));
  options.emplace_back(&config, declare(app, config));

  std::ranges::for_each(words, disguise);
  std::ranges::reverse(words);  // CLI11 takes them from the back.
  try {
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    return print(app.help());
  } catch (const CLI::ParseError& error) {
    return fail(misuse, "{}; see 'spate {} --help'", error.what(), command.name());
  }

  for (const auto& [flag, option] : options) SPATE_TRY(store(*flag, *option));
  if (config.given) SPATE_TRY(apply_config_file(config_path, program, command));
  for (const Flag& flag : command.flags()) {
    if (flag.required && !flag.given) {
      return fail(misuse, "{} is required; see 'spate {} --help'", flag.long_name(),
                  command.name());
    }
  }
  // Never freed, since threads may outlive main().
  io::program_name = strdup(app.get_name().c_str());
  return command.run();
}

}  // namespace

Result<> Program::run(std::vector<std::string> words) {
  // --config belongs to every command, so it may come first.
  if (words.size() > 1 && words[0].starts_with("--config=")) std::swap(words[0], words[1]);
  if (words.size() > 2 && words[0] == "--config") {
    std::rotate(words.begin(), words.begin() + 2, words.begin() + 3);
  }
  if (words.size() == 2 && words[0] == "help") words = {words[1], "--help"};

  if (words.empty()) return fail(misuse, "a command is required; see 'spate --help'");
  const std::string name = words.front();
  if (name == "--help" || name == "-h" || name == "help") return print(overview(*this));
  if (name == "--version") return print(fmt::format("spate {}\n", version_));
  Command* command = find(name);
  if (command == nullptr) return fail(misuse, "'{}' is not a command; see 'spate --help'", name);
  return run_command(*this, *command, {words.begin() + 1, words.end()});
}

}  // namespace spate::cli
