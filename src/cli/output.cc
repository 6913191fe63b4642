#include "cli/output.h"

#include <unistd.h>

#include <tuple>

#include "base/files.h"
#include "base/text.h"

namespace spate::cli {

Result<> print(std::string_view text) {
  return write_fully(STDOUT_FILENO, text, "standard output");
}

std::string displayed(const std::string& name) {
  static const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  return on_terminal ? printable(name) : name;
}

void report(std::string_view message) {
  const std::string line = fmt::format("spate: {}\n", printable(message));
  std::ignore = write_fully(STDERR_FILENO, line, "standard error");  // Nowhere left to say so.
}

}  // namespace spate::cli
