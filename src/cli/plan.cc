// spate plan: sizes a cluster, and shows its arithmetic.
#include <cerrno>
#include <charconv>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/sizing.h"

namespace spate::cli {
namespace {

constexpr uint64_t max_planned_count = 1'000'000'000;

struct PlanFlags {
  SizingInput input;
  std::string model;
  bool json = false;
};

Result<double> parse_real(std::string_view text, double scale) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  value *= scale;
  if (error == std::errc() && end == text.end() && value >= 1e-6 && value <= 1e15) return value;
  return fail(EINVAL, "'{}' is not a number from 0.000001 to 1e15", text);
}

Value as_real(double& into) {
  return {"X", [&into](std::string_view text) -> Result<> {
            into = SPATE_TRY(parse_real(text, 1));
            return {};
          }};
}

Value as_parameters(double& into) {
  return {"N", [&into](std::string_view text) -> Result<> {
            constexpr std::string_view suffixes = "MmBbTt";
            constexpr std::array scales{1e6, 1e9, 1e12};
            const size_t suffix =
                text.size() < 2 ? std::string_view::npos : suffixes.find(text.back());
            const bool is_plain = suffix == std::string_view::npos;
            into = SPATE_TRY(parse_real(text.substr(0, text.size() - (is_plain ? 0 : 1)),
                                        is_plain ? 1 : scales[suffix / 2]));
            if (into < 1e4) return fail(EINVAL, "no model is that small; write 70B for 70 billion");
            return {};
          }};
}

Result<SizingInput> input_of(const PlanFlags& flags) {
  SizingInput input = flags.input;
  if (input.context > 0 && flags.model.empty()) return fail(misuse, "--context needs --model");
  if (input.epochs > 0 && input.dataset_bytes == 0) return fail(misuse, "--epochs needs --dataset");
  if (flags.model.empty()) return input;
  const Result<ModelShape> model = find_model(flags.model);
  if (!model) return fail(misuse, "--model: {}", model.error().message);
  input.model = *model;
  if (input.parameters == 0) input.parameters = model->parameters;
  if (input.active_parameters == 0) {
    input.active_parameters = model->has_experts ? model->active_parameters : input.parameters;
  }
  if (input.context > 0 && model->has_experts && input.active_parameters == 0) {
    report("it is a mixture of experts; give --active-parameters for the cost of recomputing");
  }
  if (input.parameters == 0)
    report("a config.json has no count of parameters; give --parameters for what depends on it");
  if (input.context > 0 && model->has_lighter_layers) {
    report(
        "some of its layers keep less than the whole context, so its KV figures are upper bounds");
  }
  return input;
}

Result<> run_plan(const PlanFlags& flags) {
  const std::vector<SizingStep> steps = work_out(SPATE_TRY(input_of(flags)));
  if (steps.empty())
    return fail(misuse, "give --gpus, --dataset, --parameters, or --model and --context");
  JsonObject object;
  std::string text;
  for (const SizingStep& step : steps) {
    const bool is_whole =
        step.value < 0x1p63 && (step.key.starts_with("nodes") || step.key.ends_with("_bytes"));
    is_whole ? object.set(step.key, static_cast<uint64_t>(step.value))
             : object.set(step.key, step.value);
    text += step.line + '\n';
  }
  return flags.json ? print_json(object) : print(text);
}

}  // namespace

void add_plan(Program& program) {
  Command& command = program.add("plan", "Size a cluster, its checkpoints and its KV cache");
  auto& flags = command.make<PlanFlags>();
  SizingInput& input = flags.input;
  command.option("--gpus", as_number(input.gpus, 1, max_planned_count), "The GPUs of the job");
  command.option("--gpu-rate", as_size(input.gpu_rate, 1),
                 "What each reads in a second (default: 1G)");
  command.option("--dataset", as_size(input.dataset_bytes, 1), "The data to keep");
  command.option("--node-rate", as_size(input.node_rate, 1),
                 "What a storage node moves in a second (default: 20G)");
  command.option("--node-capacity", as_size(input.node_capacity, 1),
                 "What its disks hold (default: 100T)");
  command.option("--replicas", as_number(input.replicas, 1, 5), "(default: 3)");
  command.option("--model", as_text(flags.model, "NAME|FILE"),
                 "A Hugging Face config.json, or one of " + model_presets());
  command.option("--parameters", as_parameters(input.parameters),
                 "Such as 70B (default: the preset's)");
  command.option("--bytes-per-parameter", as_real(input.bytes_per_parameter),
                 "In a checkpoint (default: 14)");
  command.option("--checkpoints-kept", as_number(input.checkpoints_kept, 0, max_planned_count),
                 "(default: 3)");
  command.option("--gpu-mtbf-hours", as_real(input.gpu_mtbf_hours),
                 "The mean time between one GPU's failures (default: 50000)");
  command.option("--restart-time", as_duration(input.restart),
                 "What a restart costs (default: 10m)");
  command.option("--epochs", as_number(input.epochs, 1, max_planned_count),
                 "How often the dataset is read, for the egress bill");
  command.option("--egress-price", as_real(input.egress_price),
                 "Dollars for a GiB (default: 0.09)");
  command.option("--context", as_number(input.context, 1, max_planned_count),
                 "The tokens of a sequence, for the KV cache");
  command.option("--kv-element-bytes", as_real(input.kv_element_bytes), "(default: 2)");
  command.option("--active-parameters", as_parameters(input.active_parameters),
                 "Those that one token uses, in a mixture of experts");
  command.option("--gpu-tflops", as_real(input.gpu_tflops),
                 "What a GPU sustains in prefill (default: 400)");
  command.toggle("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return run_plan(flags); });
}

}  // namespace spate::cli
