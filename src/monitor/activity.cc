#include "monitor/activity.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace spate::monitor {
namespace {

using ClientName = std::tuple<std::string, uint32_t, std::string, std::string>;

ClientName name_of(const wire::ClientMeterT& client) {
  return {client.host, client.pid, client.program, client.token};
}

// A count that has fallen has started again.
uint64_t rise(uint64_t before, uint64_t after) { return after >= before ? after - before : after; }

struct Interval {
  double rate(uint64_t earlier, uint64_t later) const {
    return static_cast<double>(rise(earlier, later)) /
           to_seconds(Duration(after.uptime_ns - before.uptime_ns));
  }

  const wire::MetersReplyT& before;
  const wire::MetersReplyT& after;
};

void add_procedures(const Interval& interval, Loads& loads) {
  const auto& known = interval.before.procedures;
  for (const auto& later : interval.after.procedures) {
    if (later->work >= wire::Work::other ||
        later->latency_counts.size() != wire::latency_count_size) {
      continue;
    }
    const auto found = std::ranges::find(known, later->name, &wire::ProcedureMeterT::name);
    wire::ProcedureMeterT earlier = found != known.end() ? **found : wire::ProcedureMeterT();
    earlier.latency_counts.resize(wire::latency_count_size);
    Load& load = loads[later->work];
    load.bytes_per_s += interval.rate(earlier.received_bytes + earlier.sent_bytes,
                                      later->received_bytes + later->sent_bytes);
    for (size_t i = 0; i < wire::latency_count_size; ++i) {
      load.latency_counts[i] += rise(earlier.latency_counts[i], later->latency_counts[i]);
      load.requests_per_s += interval.rate(earlier.latency_counts[i], later->latency_counts[i]);
    }
  }
}

void add_clients(const Interval& interval, std::map<ClientName, ClientLoad>& loads) {
  std::map<ClientName, wire::ClientMeterT> known;
  for (const auto& client : interval.before.clients) known.emplace(name_of(*client), *client);
  for (const auto& later : interval.after.clients) {
    const ClientName name = name_of(*later);
    if (interval.before.omits_clients && !known.contains(name)) continue;
    const wire::ClientMeterT& earlier = known[name];
    if (later->requests == earlier.requests) continue;
    ClientLoad& load = loads[name];
    std::tie(load.host, load.pid, load.program, load.token) = name;
    load.requests_per_s += interval.rate(earlier.requests, later->requests);
    load.read_bytes_per_s += interval.rate(earlier.read_bytes, later->read_bytes);
    load.written_bytes_per_s += interval.rate(earlier.written_bytes, later->written_bytes);
  }
}

}  // namespace

std::optional<double> Load::latency_at(double fraction) const {
  const uint64_t total = std::reduce(latency_counts.begin(), latency_counts.end());
  if (total == 0) return std::nullopt;
  double rank = fraction * static_cast<double>(total);
  double lower = 0;
  for (size_t i = 0; i < wire::latency_bounds.size(); ++i) {
    const auto count = static_cast<double>(latency_counts[i]);
    const double upper = to_seconds(wire::latency_bounds[i]);
    if (count > 0 && rank <= count) return lower + (upper - lower) * rank / count;
    rank -= count;
    lower = upper;
  }
  return lower;
}

Activity activity_between(const Readings& before, const Readings& after) {
  const wire::MetersReplyT at_start;
  Activity activity;
  std::map<ClientName, ClientLoad> clients;
  for (const auto& [address, later] : after) {
    const auto earlier = before.find(address);
    if (earlier == before.end()) continue;
    const Interval interval{earlier->second.instance == later.instance ? earlier->second : at_start,
                            later};
    if (later.uptime_ns <= interval.before.uptime_ns) continue;
    add_procedures(interval, activity.servers[address]);
    add_procedures(interval, activity.total);
    add_clients(interval, clients);
  }
  for (auto& [name, load] : clients) activity.clients.push_back(std::move(load));
  std::ranges::stable_sort(activity.clients, std::greater(), [](const ClientLoad& load) {
    return wire::busyness(load.requests_per_s, load.read_bytes_per_s + load.written_bytes_per_s);
  });
  return activity;
}

}  // namespace spate::monitor
