// How a command declares its flags and runs. It is plain data, so that one source alone pays for
// compiling CLI11, and the command line and a TOML file fill it by the same path.
//
//   void add_cat(Program& program) {
//     Command& command = program.add("cat", "Print files");
//     auto& flags = command.make<CatFlags>();
//     command.arguments("PATH", flags.paths, "The files").require();
//     command.option("--offset", as_size(flags.offset), "Where to start");
//     command.on_run([&flags] { return run_cat(flags); });
//   }
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "cli/values.h"

namespace spate::cli {

// The code of an error that gives exit status 2. Any other error gives 1.
inline constexpr int misuse = -2;

struct Flag {
  enum class Kind { toggle, option, argument };

  Flag& require() {
    required = true;
    return *this;
  }
  // For what only this program passes to itself.
  Flag& hide() {
    hidden = true;
    return *this;
  }
  // "--recursive" for "-r,--recursive".
  std::string long_name() const { return names.substr(names.rfind(',') + 1); }

  Kind kind;
  std::string names;
  Value value;
  std::string help;
  bool required = false;
  bool hidden = false;
  bool given = false;
};

// A variable keeps its value if its flag is not given, so initialise it with the default.
class Command {
 public:
  Command(std::string name, std::string summary)
      : name_(std::move(name)), summary_(std::move(summary)) {}

  // A home for the flags' variables that lives as long as the command.
  template <class Flags>
  Flags& make() {
    auto flags = std::make_shared<Flags>();
    owned_.push_back(flags);
    return *flags;
  }

  // `names` is "--long" or "-s,--long".
  Flag& toggle(std::string names, bool& into, std::string help);
  Flag& option(std::string names, Value value, std::string help);
  // Positional, in the order declared. Only the last may be a list.
  Flag& argument(std::string name, std::string& into, std::string help);
  Flag& arguments(std::string name, std::vector<std::string>& into, std::string help);

  // `body` runs once every flag is stored. Its error is printed as "spate: message", unless the
  // message is empty (the command has reported it already) or the code is EPIPE.
  void on_run(std::function<Result<>()> body) { body_ = std::move(body); }

  const std::string& name() const { return name_; }
  const std::string& summary() const { return summary_; }
  std::deque<Flag>& flags() { return flags_; }
  Result<> run() const { return body_(); }

 private:
  std::string name_;
  std::string summary_;
  std::deque<Flag> flags_;
  std::vector<std::shared_ptr<void>> owned_;
  std::function<Result<>()> body_;
};

class Program {
 public:
  explicit Program(std::string version) : version_(std::move(version)) {}

  Command& add(std::string name, std::string summary) {
    return commands_.emplace_back(std::move(name), std::move(summary));
  }
  // Null if there is none of that name.
  Command* find(std::string_view name);
  std::deque<Command>& commands() { return commands_; }

  // Runs the command that `words` (argv without its first) names. Call it once.
  Result<> run(std::vector<std::string> words);

 private:
  std::string version_;
  std::deque<Command> commands_;
};

// Prints the error, if there is one to print, and gives the process's exit status.
int exit_status(const Result<>& outcome);

}  // namespace spate::cli
