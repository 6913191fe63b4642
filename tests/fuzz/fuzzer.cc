// libFuzzer's entry points. `--target=NAME` chooses the target, and `--seeds=FOLDER` has its seeds
// written there first. libFuzzer ignores flags with two dashes. Without a target, it lists them.
#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <span>

#include "base/check.h"
#include "fuzz/targets.h"

namespace {

spate::fuzz::Target chosen;

std::string_view flag_value(std::span<char*> words, std::string_view prefix) {
  for (const std::string_view word : words) {
    if (word.starts_with(prefix)) return word.substr(prefix.size());
  }
  return {};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::span words(*arguments, *count);
  const std::string_view name = flag_value(words, "--target=");
  for (const spate::fuzz::Target& target : spate::fuzz::all_targets()) {
    if (name.empty()) fmt::print("{}\n", target.name);
    if (name == target.name) chosen = target;
  }
  if (name.empty()) std::exit(0);
  if (chosen.run == nullptr) {
    fmt::print(stderr, "there is no target named {}\n", name);
    std::exit(2);
  }
  if (const std::string_view folder = flag_value(words, "--seeds="); !folder.empty()) {
    for (size_t number = 0; const std::string& seed : chosen.seeds()) {
      std::ofstream file(fmt::format("{}/seed-{}", folder, number++), std::ios::binary);
      file << seed << std::flush;
      SPATE_CHECK(file.good());
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
