#include "cli/model_shape.h"

#include <nlohmann/json.hpp>

#include <array>
#include <cerrno>

#include "base/files.h"
#include "base/units.h"

namespace spate::cli {
namespace {

constexpr size_t max_model_config_bytes = 16 * mib;
constexpr uint64_t max_dimension = 1 << 20;

constexpr std::array<std::pair<std::string_view, ModelShape>, 6> presets{{
    {"llama3-8b", {32, 32, 8, 128, 128, 0, 8.03e9, 8.03e9}},
    {"llama3-70b", {80, 64, 8, 128, 128, 0, 70.6e9, 70.6e9}},
    {"llama3-405b", {126, 128, 8, 128, 128, 0, 406e9, 406e9}},
    {"qwen2.5-72b", {80, 64, 8, 128, 128, 0, 72.7e9, 72.7e9}},
    {"mixtral-8x7b", {32, 32, 8, 128, 128, 0, 46.7e9, 12.9e9, true}},
    {"deepseek-v3", {61, 128, 128, 192, 128, 576, 671e9, 37e9, true}},
}};

// The first of `names` that is set; else `usual`, unless that is zero.
Result<uint64_t> dimension_in(const nlohmann::json& config,
                              std::initializer_list<const char*> names, uint64_t usual = 0) {
  for (const char* name : names) {
    const auto found = config.find(name);
    if (found == config.end() || found->is_null()) continue;
    const uint64_t value = found->is_number_unsigned() ? found->get<uint64_t>() : 0;
    if (value > 0 && value <= max_dimension) return value;
    return fail(EINVAL, "{} must be a whole number from 1 to {}", name, max_dimension);
  }
  if (usual == 0) return fail(EINVAL, "it has no {}", *names.begin());
  return usual;
}

bool has_setting(const nlohmann::json& config, const char* name) {
  return config.contains(name) && !config[name].is_null() && config[name] != false;
}

bool has_lighter_layers(const nlohmann::json& config) {
  if (has_setting(config, "layer_types")) {
    return std::ranges::any_of(config["layer_types"],
                               [](const auto& type) { return type != "full_attention"; });
  }
  return has_setting(config, "sliding_window") &&
         (!config.contains("use_sliding_window") || has_setting(config, "use_sliding_window"));
}

Result<ModelShape> shape_in(const nlohmann::json& config) {
  if (has_setting(config, "is_encoder_decoder"))
    return fail(EINVAL, "only models that are decoders alone can be sized");
  ModelShape shape;
  shape.layers = SPATE_TRY(dimension_in(config, {"num_hidden_layers", "n_layer", "num_layers"}));
  shape.heads = SPATE_TRY(dimension_in(config, {"num_attention_heads", "n_head"}));
  shape.kv_heads = SPATE_TRY(dimension_in(
      config, {"num_key_value_heads", "num_kv_heads", "multi_query_group_num"}, shape.heads));
  if (has_setting(config, "multi_query") && !has_setting(config, "new_decoder_architecture"))
    shape.kv_heads = 1;
  if (has_setting(config, "kv_lora_rank")) {
    const uint64_t rotary = SPATE_TRY(dimension_in(config, {"qk_rope_head_dim"}));
    shape.latent_width = rotary + SPATE_TRY(dimension_in(config, {"kv_lora_rank"}));
    shape.key_width = rotary + SPATE_TRY(dimension_in(config, {"qk_nope_head_dim"}));
  } else {
    const uint64_t width = SPATE_TRY(dimension_in(config, {"hidden_size", "n_embd"}));
    shape.key_width = SPATE_TRY(dimension_in(config, {"head_dim"}, width / shape.heads));
  }
  shape.value_width = SPATE_TRY(dimension_in(config, {"v_head_dim"}, shape.key_width));
  shape.has_experts =
      std::ranges::any_of(std::array{"n_routed_experts", "num_local_experts", "num_experts"},
                          [&](const char* name) { return has_setting(config, name); });
  shape.has_lighter_layers = has_lighter_layers(config);
  return shape;
}

}  // namespace

std::string model_presets() {
  std::string names;
  for (const auto& [name, shape] : presets)
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  return names;
}

Result<ModelShape> find_model(const std::string& name) {
  for (const auto& [preset, shape] : presets) {
    if (preset == name) return shape;
  }
  Result<std::string> text = read_small_file(name + "/config.json", max_model_config_bytes);
  if (!text && text.error().code == ENOTDIR) text = read_small_file(name, max_model_config_bytes);
  if (!text && text.error().code == ENOENT) {
    return fail(EINVAL, "'{}' is neither a config.json, a folder with one, nor one of {}", name,
                model_presets());
  }
  try {
    const auto config = nlohmann::json::parse(SPATE_TRY(std::move(text)));
    Result<ModelShape> shape =
        shape_in(has_setting(config, "text_config") ? config["text_config"] : config);
    return shape ? shape : fail_about(name, shape.error());
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    return fail(EINVAL, "{}: {:.300}", name, cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace spate::cli
