#include "cli/watcher.h"

#include <cmath>
#include <ranges>

namespace spate::cli {
namespace {

constexpr Duration meters_timeout = 1s;

void set_loads(JsonObject& object, const monitor::Loads& loads) {
  for (const wire::Work work : monitor::shown_work) {
    const monitor::Load& load = loads[work];
    object.set(wire::EnumNameWork(work), JsonObject()
                                             .set("requests_per_s", load.requests_per_s)
                                             .set("bytes_per_s", load.bytes_per_s)
                                             .set("p50_s", load.latency_at(0.5).value_or(NAN))
                                             .set("p99_s", load.latency_at(0.99).value_or(NAN)));
  }
}

}  // namespace

Result<Observation> Watcher::observe() {
  Observation seen{.status =
                       SPATE_TRY(calls_.call_meta(wire::StatusRequestT{}, io::Lane::control))};
  std::vector<ServerCalls::Addressed<wire::MetersRequestT>> requests;
  for (const auto& node : seen.status.nodes) {
    if (node->state != wire::NodeState::up) continue;
    requests.push_back({node->address, {.with_clients = with_clients_}});
    for (const auto& counter : node->counters) {
      if (counter->name != "kvcache_hits" && counter->name != "kvcache_misses") continue;
      uint64_t& last =
          counters_.try_emplace({node->id, counter->name}, counter->value).first->second;
      (counter->name == "kvcache_hits" ? seen.cache_hits : seen.cache_misses) +=
          counter->value - std::min(std::exchange(last, counter->value), counter->value);
    }
  }

  auto replies = calls_.call_all(requests, io::Lane::control, meters_timeout);
  monitor::Readings readings;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (replies[i]) readings.emplace(requests[i].address, *std::move(replies[i]));
  }
  seen.activity = monitor::activity_between(readings_, readings);
  readings_ = std::move(readings);
  return seen;
}

JsonObject activity_json(const Observation& seen, size_t max_clients) {
  std::vector<JsonObject> nodes;
  for (const auto& node : seen.status.nodes) {
    const auto loads = seen.activity.servers.find(node->address);
    if (node->state != wire::NodeState::up || loads == seen.activity.servers.end()) continue;
    set_loads(nodes.emplace_back().set("id", raw(node->id)).set("address", node->address),
              loads->second);
  }
  std::vector<JsonObject> clients;
  for (const monitor::ClientLoad& client : seen.activity.clients | std::views::take(max_clients)) {
    clients.emplace_back()
        .set("host", client.host)
        .set("pid", client.pid)
        .set("program", client.program)
        .set("token", client.token)
        .set("requests_per_s", client.requests_per_s)
        .set("read_bytes_per_s", client.read_bytes_per_s)
        .set("written_bytes_per_s", client.written_bytes_per_s);
  }
  JsonObject object;
  object.set("healthy", seen.status.healthy);
  set_loads(object, seen.activity.total);
  object.set("cache_hits", seen.cache_hits).set("cache_misses", seen.cache_misses);
  object.set("nodes", nodes).set("clients", clients);
  return object;
}

}  // namespace spate::cli
