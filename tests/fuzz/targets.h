// The decoders of all that comes from a peer or a disk, as targets for a fuzzer. Each puts right
// the checksums of its input, so that changed bytes reach the code behind them.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace spate::fuzz {

struct Target {
  std::string_view name;
  // Whether the decoder accepted the input. Aborts if what it accepted breaks a promise.
  bool (*run)(std::string_view input);
  // Inputs that it accepts.
  std::vector<std::string> (*seeds)();
};

Target frame_target();
Target message_target();
Target record_target();
Target manifest_target();
Target chunk_state_target();
Target cluster_records_target();

inline std::array<Target, 6> all_targets() {
  return {frame_target(),    message_target(),     record_target(),
          manifest_target(), chunk_state_target(), cluster_records_target()};
}

}  // namespace spate::fuzz
