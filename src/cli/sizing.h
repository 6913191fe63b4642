// The arithmetic of `spate plan`. Sizes are in bytes, and rates per second.
#pragma once

#include <optional>
#include <vector>

#include "base/units.h"
#include "cli/model_shape.h"

namespace spate::cli {

// What is zero is not known, and the steps that need it are left out.
struct SizingInput {
  uint64_t gpus = 0;
  uint64_t gpu_rate = gib;
  uint64_t dataset_bytes = 0;
  uint64_t node_rate = 20 * gib;
  uint64_t node_capacity = 100 * (gib << 10);
  uint64_t replicas = 3;

  double parameters = 0;
  double bytes_per_parameter = 14;
  uint64_t checkpoints_kept = 3;
  double gpu_mtbf_hours = 50'000;
  Duration restart = std::chrono::minutes(10);

  uint64_t epochs = 0;
  double egress_price = 0.09;

  std::optional<ModelShape> model;
  uint64_t context = 0;
  double kv_element_bytes = 2;
  double active_parameters = 0;
  double gpu_tflops = 400;
};

struct SizingStep {
  std::string key;  // For JSON.
  double value;
  // For people: "title: working = result".
  std::string line;
};

std::vector<SizingStep> work_out(const SizingInput& workload);

}  // namespace spate::cli
