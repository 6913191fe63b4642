#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <optional>

#include "base/fork.h"
#include "base/text.h"

namespace spate::log {
namespace {

struct LevelName {
  std::string_view name;
  spdlog::level::level_enum native;
};

constexpr std::array<LevelName, 5> levels{{{"debug", spdlog::level::debug},
                                           {"info", spdlog::level::info},
                                           {"warning", spdlog::level::warn},
                                           {"error", spdlog::level::err},
                                           {"off", spdlog::level::off}}};

std::atomic<Level> default_level = Level::warning;
std::atomic<Level> named_level = Level::warning;
std::atomic<bool> is_level_named = false;
std::atomic<bool> has_read_environment = false;

std::optional<Level> level_from_environment() {
  const char* name = std::getenv("SPATE_LOG");
  for (size_t i = 0; name != nullptr && i < levels.size(); ++i) {
    if (levels[i].name == name) return static_cast<Level>(i);
  }
  return std::nullopt;
}

// Never destroyed: an application may exit while the library's threads still log.
spdlog::logger& logger() {
  static auto* const instance = [] {
    auto* made = new spdlog::logger("spate", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e spate %l: %v");
    made->set_level(spdlog::level::debug);
    return made;
  }();
  return *instance;
}

}  // namespace

void set_default_level(Level level) { default_level = level; }

bool enabled(Level level) {
  // Not a static of this function, whose initialisation could be cut short by a fork.
  if (!has_read_environment) {
    if (const std::optional<Level> named = level_from_environment()) {
      named_level = *named;
      is_level_named = true;
    }
    has_read_environment = true;
  }
  return level >= (is_level_named ? named_level : default_level);
}

void write(Level level, std::string_view text) {
  if (!enabled(level)) return;
  const std::string line = printable(text);
  const ForkGuard guard;
  logger().log(levels[static_cast<size_t>(level)].native, spdlog::string_view_t(line));
}

}  // namespace spate::log
