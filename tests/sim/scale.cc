#include "sim/scale.h"

#include <ctime>

#include "base/text.h"
#include "cluster/stripe.h"
#include "sim/client.h"
#include "sim/cluster.h"
#include "sim/model_node.h"
#include "sim/verdict.h"

namespace spate::sim {
namespace {

// As much for each disk as 3FS's GraySort would give one of 2,880: 110.5 TiB in all.
constexpr uint64_t files_per_disk = 39;
constexpr uint64_t model_file_bytes = gib;
constexpr uint32_t model_replicas = 3;
constexpr Duration read_interval = 10ms;
constexpr Duration reading_time = 20s;
constexpr Duration longest_wait = 2h;

// Notes the real CPU time that its tasks take.
class TimedScheduler final : public io::Scheduler {
 public:
  explicit TimedScheduler(Process& process) : process_(process) {}

  TimePoint now() const override { return process_.now(); }
  WallTime wall_time() const override { return process_.wall_time(); }
  void post(Task task) override { post_after(0s, std::move(task)); }
  void post_after(Duration delay, Task task) override {
    process_.post_after(delay, [this, task = std::move(task)]() mutable {
      const std::clock_t start = std::clock();
      task();
      const double taken_s = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
      busy_s += taken_s;
      longest_s = std::max(longest_s, taken_s);
    });
  }

  double busy_s = 0;
  double longest_s = 0;

 private:
  Process& process_;
};

template <class Key>
using Amounts = std::map<Key, double>;

template <class Key>
std::string spread_of(const Amounts<Key>& amounts) {
  double sum = 0;
  double least = amounts.begin()->second;
  double most = least;
  for (const auto& [key, amount] : amounts) {
    sum += amount;
    least = std::min(least, amount);
    most = std::max(most, amount);
  }
  const double mean = sum / static_cast<double>(amounts.size());
  return fmt::format("{:+.1f}% to {:+.1f}%", 100 * (least / mean - 1), 100 * (most / mean - 1));
}

template <class Key>
std::string rise_of(const Amounts<Key>& before, const Amounts<Key>& after) {
  size_t risen = 0;
  double most = 0;
  for (const auto& [key, amount] : after) {
    const double rise = amount / before.at(key) - 1;
    risen += rise > 1e-9 ? 1 : 0;
    most = std::max(most, rise);
  }
  return fmt::format("{} of {}, by {:.1f}% at most", risen, after.size(), 100 * most);
}

// The bytes that each disk and node serves, if each chain's are shared by its serving members.
struct Shares {
  Shares(const cluster::Routing& routing, ChainBytes& sizes) {
    for (const auto& chain : routing.message().chains) {
      const auto serving = static_cast<double>(std::ranges::count_if(chain->members, is_in_sync));
      for (const wire::ChainMember& member : chain->members) {
        if (!is_in_sync(member)) continue;
        disks[member.disk()] += static_cast<double>(sizes[chain->id]) / serving;
        nodes[member.node()] += static_cast<double>(sizes[chain->id]) / serving;
      }
    }
  }

  Amounts<DiskId> disks;
  Amounts<NodeId> nodes;
};

class Model {
 public:
  Model(uint64_t seed, const Scale& scale) : scale_(scale), world_(seed, false, probes_) {}

  void run() {
    fmt::print("| {} nodes of {} disks, and {} clients | Modelled |\n|---|---:|\n", scale_.nodes,
               scale_.disks, scale_.clients);
    form();
    fill();
    read_and_fail();
    rebuild();
  }

 private:
  static void row(std::string_view title, std::string_view figure) {
    fmt::print("| {} | {} |\n", title, figure);
    std::fflush(stdout);
  }

  Duration settle() {
    const Duration start = world_.now();
    bool settled = false;
    const auto ask = [&] {
      manager_->handle({wire::Method::status, wire::encode(wire::StatusRequestT{})},
                       io::decoding<wire::StatusReplyT>([&](Result<wire::StatusReplyT> status) {
                         settled = status && status->healthy && !status->recovery->rebalancing;
                       }));
      world_.run_for(1ms);
      return settled;
    };
    world_.run_for(5s);  // For the manager to notice what has just happened.
    require(world_.run_until(ask, 5s, longest_wait), "the cluster does not settle");
    return world_.now() - start;
  }

  void form() {
    cluster::Manager::Options options{.replicas = model_replicas};
    options.membership.expected_nodes = scale_.nodes;
    options.membership.address = manager_address;
    options.counters = [] { return std::vector<wire::CounterT>(); };
    options.on_routing = [this](auto) { ++routings_; };
    auto started = cluster::Manager::start(timed_, store_, options);
    if (!started) fail_seed(started.error().message);
    manager_ = *std::move(started);
    network_.listen(process_, std::bind_front(&cluster::Manager::handle, manager_.get()));
    while (nodes_.size() < scale_.nodes) {
      nodes_.emplace_back(world_, network_, fmt::format("node{}:1", nodes_.size()), scale_.disks,
                          sizes_);
    }
    settle();
    const cluster::RoutingPtr routing = manager_->routing();
    row("Chains", fmt::format("{}", routing->message().chains.size()));
    row("The routing's size", format_size(wire::encode(routing->message()).size()));
    row("The manager's longest step while forming, real CPU",
        fmt::format("{:.2f} s", std::exchange(timed_.longest_s, 0)));
  }

  void fill() {
    const cluster::RoutingPtr routing = manager_->routing();
    const auto table_size = static_cast<uint32_t>(routing->message().chains.size());
    files_.resize(scale_.nodes * scale_.disks * files_per_disk);
    for (std::vector<ChainId>& chains : files_) {
      chains = cluster::stripe_chains(
                   {world_.draw(), cluster::default_chunk_bytes, ChainTableId::standard, table_size,
                    cluster::default_stripe_width},
                   *routing)
                   .value();
      for (const ChainId chain : chains) sizes_[chain] += model_file_bytes / chains.size();
    }
    row(fmt::format("Disks' bytes around the mean, with {} files of 1 GiB", files_.size()),
        spread_of(Shares(*routing, sizes_).disks));
    settle();
    const Shares balanced(*manager_->routing(), sizes_);
    row("The same after balancing", spread_of(balanced.disks));
    row("Nodes' bytes around the mean", spread_of(balanced.nodes));
  }

  void keep_reading(Client& client) {
    client.process.post_after(read_interval, [this, &client] { keep_reading(client); });
    if (client.routing()->message().chains.empty()) return;
    const std::vector<ChainId>& chains = files_[world_.below(files_.size())];
    const size_t chunk = world_.below(chains.size());
    std::vector<client::ChunkRead> reads;
    reads.push_back({grant_,
                     {InodeId::root, chains[chunk], static_cast<ChunkIndex>(chunk)},
                     0,
                     landing_,
                     [this, begun = world_.now()](const Result<size_t>& count) {
                       if (!count) fail_seed(count.error().message);
                       longest_read_ = std::max(longest_read_, world_.now() - begun);
                     }});
    client.reader->read(std::move(reads));
  }

  Amounts<size_t> count_reads(size_t first_node) {
    for (ModelNode& node : nodes_) node.reads = 0;
    world_.run_for(reading_time);
    Amounts<size_t> reads;
    for (size_t i = first_node; i < nodes_.size(); ++i) {
      require(nodes_[i].reads > 0, "node {} has served no read", i);
      reads[i] = static_cast<double>(nodes_[i].reads);
    }
    return reads;
  }

  void read_and_fail() {
    while (clients_.size() < scale_.clients) {
      keep_reading(
          clients_.emplace_back(world_, network_, fmt::format("client{}", clients_.size()), 120s));
    }
    timed_.busy_s = 0;
    row("Nodes' reads around the mean", spread_of(count_reads(0)));
    row("The manager's share of a real core",
        fmt::format("{:.0f}%", 100 * timed_.busy_s / to_seconds(reading_time)));

    const Shares before(*manager_->routing(), sizes_);
    nodes_.front().fail();
    world_.run_for(10s);
    const Shares after(*manager_->routing(), sizes_);
    require(after.nodes.size() + 1 == before.nodes.size(), "the node is still listed as serving");
    row("One node fails: the longest read", fmt::format("{:.1f} s", to_seconds(longest_read_)));
    row("Nodes that take over its reads", rise_of(before.nodes, after.nodes));
    row("Disks that do", rise_of(before.disks, after.disks));
    row("The others' reads around the mean", spread_of(count_reads(1)));
    for (Client& client : clients_) client.crash();
  }

  void rebuild() {
    const auto is_rebuilding = [this] {
      return std::ranges::any_of(manager_->routing()->message().chains, [](const auto& chain) {
        return std::ranges::count(chain->members, wire::ReplicaState::syncing,
                                  &wire::ChainMember::state) > 0;
      });
    };
    require(world_.run_until(is_rebuilding, 1s, longest_wait), "the node is never replaced");
    for (ModelNode& node : nodes_) {
      for (ModelNode::Disk& disk : node.disks) disk.sent_bytes = 0;
    }
    routings_ = 0;
    const Duration taken = settle();
    uint64_t bytes = 0;
    size_t sources = 0;
    for (const ModelNode& node : nodes_) {
      for (const ModelNode::Disk& disk : node.disks) {
        bytes += disk.sent_bytes;
        sources += disk.sent_bytes > 0 ? 1 : 0;
      }
    }
    row("Rebuilding it", fmt::format("{} from {} disks, in {:.0f} s", format_size(bytes), sources,
                                     to_seconds(taken)));
    row("Versions of the routing meanwhile", fmt::format("{}", routings_));
    row("Disks' bytes around the mean afterwards",
        spread_of(Shares(*manager_->routing(), sizes_).disks));
    row("The manager's longest step since forming, real CPU",
        fmt::format("{:.2f} s", timed_.longest_s));
  }

  const Scale scale_;
  Probes probes_;
  World world_;
  Network network_{world_};
  Store store_{world_};
  Process process_{world_, manager_address};
  TimedScheduler timed_{process_};
  std::unique_ptr<cluster::Manager> manager_;
  uint64_t routings_ = 0;
  ChainBytes sizes_;
  std::vector<std::vector<ChainId>> files_;
  std::deque<ModelNode> nodes_;
  std::deque<Client> clients_;
  const client::GrantPtr grant_ = std::make_shared<wire::GrantT>();
  const Buffer landing_ = Buffer::allocate(cluster::default_chunk_bytes);
  Duration longest_read_{};
};

}  // namespace

void simulate_scale(uint64_t seed, const Scale& scale) { Model(seed, scale).run(); }

}  // namespace spate::sim
