#include "cli/sizing.h"

#include <array>
#include <cmath>

namespace spate::cli {
namespace {

// Leaves room to rebuild a failed node's replicas.
constexpr double planned_fullness = 0.8;

enum class Unit { count, bytes, rate, seconds, share, dollars, flops };

std::string quantity(double value, Unit unit) {
  switch (unit) {
    case Unit::count:
      return fmt::format("{:.0f}", value);
    case Unit::rate:
      return quantity(value, Unit::bytes) + "/s";
    case Unit::share:
      return fmt::format("{:.1f}%", 100 * value);
    case Unit::dollars:
      return fmt::format("${:.2f}", value);
    case Unit::flops:
      return fmt::format("{:.3g} FLOP", value);
    case Unit::seconds:
      if (value >= 7200) return fmt::format("{:.1f} h", value / 3600);
      return value >= 120 ? fmt::format("{:.1f} min", value / 60) : fmt::format("{:.3g} s", value);
    case Unit::bytes:
      break;
  }
  constexpr std::array names{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t name = 0;
  for (; value >= 1024 && name + 1 < names.size(); ++name) value /= 1024;
  return fmt::format("{:.4g} {}", value, names[name]);
}

// The work between checkpoints that gives the best goodput, for failures that come at random. It is
// where the derivative of the goodput is zero (Daly, 2006).
double best_interval(double save_s, double mtbf_s) {
  double low = 0;
  double high = mtbf_s;
  for (int round = 0; round < 100; ++round) {
    const double middle = (low + high) / 2;
    (-std::expm1(-(middle + save_s) / mtbf_s) > middle / mtbf_s ? low : high) = middle;
  }
  return high;
}

class Sizer {
 public:
  explicit Sizer(const SizingInput& workload) : given_(workload) {}

  std::vector<SizingStep> run() {
    if (given_.parameters > 0) {
      checkpoint_bytes_ = add("checkpoint_bytes", "A checkpoint",
                              given_.parameters * given_.bytes_per_parameter, Unit::bytes,
                              fmt::format("{:g} billion parameters × {:g} B",
                                          given_.parameters / 1e9, given_.bytes_per_parameter));
    }
    if (given_.gpus > 0 || given_.dataset_bytes > 0) {
      const double nodes = count_nodes();
      if (checkpoint_bytes_ > 0) time_checkpoints(nodes);
    }
    if (given_.dataset_bytes > 0 && given_.epochs > 0) price_egress();
    if (given_.model && given_.context > 0) size_kv_cache(*given_.model);
    return std::move(steps_);
  }

 private:
  static double real(uint64_t number) { return static_cast<double>(number); }
  static std::string size(uint64_t bytes) { return quantity(real(bytes), Unit::bytes); }

  double add(const char* key, const char* title, double value, Unit unit,
             const std::string& working) {
    steps_.push_back(
        {key, value, fmt::format("{}: {} = {}", title, working, quantity(value, unit))});
    return value;
  }

  double count_nodes() {
    const double for_rate = add(
        "nodes_for_rate", "Nodes for the read rate",
        std::ceil(real(given_.gpus) * real(given_.gpu_rate) / real(given_.node_rate)), Unit::count,
        fmt::format("{} GPUs × {}/s ÷ {}/s a node", given_.gpus, size(given_.gpu_rate),
                    size(given_.node_rate)));
    const double stored =
        add("stored_bytes", "To store",
            (real(given_.dataset_bytes) + real(given_.checkpoints_kept) * checkpoint_bytes_) *
                real(given_.replicas),
            Unit::bytes,
            fmt::format("({} of data + {} checkpoints of {}) × {} replicas",
                        size(given_.dataset_bytes), given_.checkpoints_kept,
                        quantity(checkpoint_bytes_, Unit::bytes), given_.replicas));
    const double for_capacity =
        add("nodes_for_capacity", "Nodes for that",
            std::ceil(stored / (planned_fullness * real(given_.node_capacity))), Unit::count,
            fmt::format("{} ÷ ({:g}% of {} a node)", quantity(stored, Unit::bytes),
                        100 * planned_fullness, size(given_.node_capacity)));
    return add("nodes", "Storage nodes",
               std::max({for_rate, for_capacity, real(given_.replicas + 1)}), Unit::count,
               fmt::format("the most of {:.0f}, {:.0f}, and {} replicas + 1 to heal onto", for_rate,
                           for_capacity, given_.replicas));
  }

  void time_checkpoints(double nodes) {
    const double save_s = add(
        "save_s", "A save",
        checkpoint_bytes_ * real(given_.replicas) / (nodes * real(given_.node_rate)), Unit::seconds,
        fmt::format("{} × {} replicas ÷ ({:.0f} nodes × {}/s)",
                    quantity(checkpoint_bytes_, Unit::bytes), given_.replicas, nodes,
                    size(given_.node_rate)));
    if (given_.gpus == 0) return;
    const auto time = [](double seconds) { return quantity(seconds, Unit::seconds); };
    const double mtbf_s =
        add("mtbf_s", "Between failures", 3600 * given_.gpu_mtbf_hours / real(given_.gpus),
            Unit::seconds,
            fmt::format("{} ÷ {} GPUs", time(3600 * given_.gpu_mtbf_hours), given_.gpus));
    const double interval_s =
        add("interval_s", "The best interval", best_interval(save_s, mtbf_s), Unit::seconds,
            fmt::format("t such that 1 − t ÷ {0} is exp(−(t + {1}) ÷ {0})", time(mtbf_s),
                        time(save_s)));
    const double restart_s = to_seconds(given_.restart);
    add("goodput", "Goodput",
        interval_s /
            (mtbf_s * std::exp(restart_s / mtbf_s) * std::expm1((interval_s + save_s) / mtbf_s)),
        Unit::share,
        fmt::format("{0} ÷ ({1} × exp({2} to restart ÷ {1}) × (exp(({0} + {3}) ÷ {1}) − 1))",
                    time(interval_s), time(mtbf_s), time(restart_s), time(save_s)));
  }

  void price_egress() {
    const double once =
        add("egress_once_dollars", "Reading the bucket once",
            real(given_.dataset_bytes) / gib * given_.egress_price, Unit::dollars,
            fmt::format("{} × ${:g} a GiB", size(given_.dataset_bytes), given_.egress_price));
    add("egress_dollars", "Reading it in every epoch", once * real(given_.epochs), Unit::dollars,
        fmt::format("{} × {} epochs", quantity(once, Unit::dollars), given_.epochs));
  }

  void size_kv_cache(const ModelShape& model) {
    const bool is_latent = model.latent_width > 0;
    const uint64_t head_width = model.key_width + model.value_width;
    const double token_bytes =
        add("kv_token_bytes", "KV of a token",
            real(model.layers * (is_latent ? model.latent_width : model.kv_heads * head_width)) *
                given_.kv_element_bytes,
            Unit::bytes,
            fmt::format("{} layers × {} × {:g} B", model.layers,
                        is_latent ? fmt::format("{} latent", model.latent_width)
                                  : fmt::format("{} KV heads × ({} + {})", model.kv_heads,
                                                model.key_width, model.value_width),
                        given_.kv_element_bytes));
    const double tokens = real(given_.context);
    const double bytes = add(
        "kv_sequence_bytes", "KV of a sequence, over all ranks", token_bytes * tokens, Unit::bytes,
        fmt::format("{} × {} tokens", quantity(token_bytes, Unit::bytes), given_.context));
    if (given_.active_parameters == 0) return;
    // Two operations for each parameter and token, and for each pair of a token and an earlier one.
    const double flops = add("prefill_flops", "Recomputing it",
                             2 * given_.active_parameters * tokens +
                                 real(model.layers * model.heads * head_width) * tokens * tokens,
                             Unit::flops,
                             fmt::format("2 × {:g} billion × {} + {} layers × {} heads × {} × {}²",
                                         given_.active_parameters / 1e9, given_.context,
                                         model.layers, model.heads, head_width, given_.context));
    add("kv_break_even_bytes_per_s", "Loading wins once each GPU reads faster than",
        bytes * given_.gpu_tflops * 1e12 / flops, Unit::rate,
        fmt::format("{} × {:g} TFLOP/s ÷ {}", quantity(bytes, Unit::bytes), given_.gpu_tflops,
                    quantity(flops, Unit::flops)));
  }

  const SizingInput& given_;
  double checkpoint_bytes_ = 0;
  std::vector<SizingStep> steps_;
};

}  // namespace

std::vector<SizingStep> work_out(const SizingInput& workload) { return Sizer(workload).run(); }

}  // namespace spate::cli
