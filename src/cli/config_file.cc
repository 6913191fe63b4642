#include "cli/config_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/files.h"

namespace spate::cli {
namespace {

constexpr size_t max_config_bytes = 1 * mib;

// A key is a flag's long name, with either dashes or underscores.
Flag* flag_for(Command& command, const toml::key& key) {
  std::string name = fmt::format("--{}", key.str());
  std::ranges::replace(name, '_', '-');
  for (Flag& flag : command.flags()) {
    if (flag.long_name() == name && !flag.hidden) return &flag;
  }
  return nullptr;
}

Result<std::string> as_typed(const toml::node& node) {
  if (node.is_string()) return node.as_string()->get();
  if (node.is_boolean()) return fmt::format("{}", node.as_boolean()->get());
  if (node.is_integer()) return fmt::format("{}", node.as_integer()->get());
  if (node.is_floating_point()) return fmt::format("{}", node.as_floating_point()->get());
  return fail(EINVAL, "the value must be a string, a number, true or false");
}

Result<> store(Flag& flag, const toml::node& node) {
  if (!node.is_array() || !flag.value.repeats) return flag.value.store(SPATE_TRY(as_typed(node)));
  if (node.as_array()->empty()) return fail(EINVAL, "the list is empty");
  for (const toml::node& element : *node.as_array()) {
    const std::string text = SPATE_TRY(as_typed(element));
    SPATE_TRY(flag.value.store(text));
  }
  return {};
}

std::unexpected<Error> fail_at(const toml::key& key, std::string_view cause) {
  const toml::source_region& source = key.source();
  return fail(misuse, "{}:{}: {}: {}", source.path ? *source.path : "", source.begin.line,
              key.str(), cause);
}

Result<> check_keys(const toml::table& root, Program& program) {
  for (const auto& entry : root) {
    const toml::key& key = entry.first;
    if (!entry.second.is_table()) {
      const auto has_flag = [&](Command& command) { return flag_for(command, key) != nullptr; };
      if (std::ranges::any_of(program.commands(), has_flag)) continue;
      return fail_at(key, "no command has such a flag");
    }
    Command* command = program.find(key.str());
    if (command == nullptr) return fail_at(key, "there is no such command");
    for (const auto& inner : *entry.second.as_table()) {
      if (flag_for(*command, inner.first) != nullptr) continue;
      return fail_at(inner.first, fmt::format("'spate {}' has no such flag", command->name()));
    }
  }
  return {};
}

Result<> apply_table(const toml::table& table, Command& command) {
  std::set<const Flag*> seen;
  for (const auto& [key, node] : table) {
    Flag* flag = flag_for(command, key);
    if (flag == nullptr) continue;
    if (!seen.insert(flag).second) return fail_at(key, "it is set twice, under two spellings");
    if (std::exchange(flag->given, true)) continue;
    const Result<> stored = store(*flag, node);
    if (!stored) return fail_at(key, stored.error().message);
  }
  return {};
}

}  // namespace

Result<> apply_config_file(const std::string& path, Program& program, Command& command) {
  const Result<std::string> text = read_small_file(path, max_config_bytes);
  if (!text) return fail(misuse, "--config: {}", text.error().message);
  toml::table root;
  try {
    root = toml::parse(*text, std::string_view(path));
  } catch (const toml::parse_error& error) {
    return fail(misuse, "{}:{}: {}", path, error.source().begin.line, error.description());
  }
  SPATE_TRY(check_keys(root, program));
  if (const toml::table* own = root[command.name()].as_table()) {
    SPATE_TRY(apply_table(*own, command));
  }
  return apply_table(root, command);
}

}  // namespace spate::cli
