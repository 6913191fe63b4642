#include "cli/command.h"

#include <cerrno>

#include "cli/output.h"

namespace spate::cli {

Flag& Command::toggle(std::string names, bool& into, std::string help) {
  return flags_.emplace_back(
      Flag{Flag::Kind::toggle, std::move(names), as_boolean(into), std::move(help)});
}

Flag& Command::option(std::string names, Value value, std::string help) {
  return flags_.emplace_back(
      Flag{Flag::Kind::option, std::move(names), std::move(value), std::move(help)});
}

Flag& Command::argument(std::string name, std::string& into, std::string help) {
  return flags_.emplace_back(
      Flag{Flag::Kind::argument, std::move(name), as_text(into, ""), std::move(help)});
}

Flag& Command::arguments(std::string name, std::vector<std::string>& into, std::string help) {
  return flags_.emplace_back(
      Flag{Flag::Kind::argument, std::move(name), as_list(into, ""), std::move(help)});
}

Command* Program::find(std::string_view name) {
  for (Command& command : commands_) {
    if (command.name() == name) return &command;
  }
  return nullptr;
}

int exit_status(const Result<>& outcome) {
  if (outcome) return 0;
  const Error& error = outcome.error();
  // A reader that has seen enough, such as `head`, needs no message.
  if (!error.message.empty() && error.code != EPIPE) report(error.message);
  return error.code == misuse ? 2 : 1;
}

}  // namespace spate::cli
