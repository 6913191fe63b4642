// What sizing needs to know of a language model.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"

namespace spate::cli {

struct ModelShape {
  uint64_t layers = 0;
  uint64_t heads = 0;
  uint64_t kv_heads = 0;
  // Of a head's key, and of its value.
  uint64_t key_width = 0;
  uint64_t value_width = 0;
  // With latent attention, what a layer keeps of a token in place of its keys and values.
  uint64_t latent_width = 0;
  // Zero if unknown. A mixture of experts uses only the active ones for a token.
  double parameters = 0;
  double active_parameters = 0;
  bool has_experts = false;
  // Some layers see only a window, or have no attention.
  bool has_lighter_layers = false;
};

// With commas between them.
std::string model_presets();

// `name` is a preset, a config.json of Hugging Face's, or a folder that has one.
Result<ModelShape> find_model(const std::string& name);

}  // namespace spate::cli
