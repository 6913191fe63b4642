#include "io/meters.h"

#include <algorithm>
#include <cerrno>

namespace spate::io {
namespace {

// So that a short job still shows in `spate top`.
constexpr Duration departed_client_memory = 60s;
constexpr size_t max_departed_clients = 4096;
// So that two watchers do not leave each other an instant to judge by.
constexpr Duration min_ranking_interval = 1s;

bool is_fault(int code) {
  return std::ranges::count(std::array{EIO, EAGAIN, EBADMSG, ENOSPC, ENOTCONN, ETIMEDOUT}, code) >
         0;
}

}  // namespace

void Meter::add(const Served& served) const {
  const auto raise = [](Count& count, uint64_t amount) {
    if (amount != 0) count.fetch_add(amount, std::memory_order_relaxed);
  };
  const size_t position = wire::metered_position(served.method);
  Procedure& procedure = procedures_[position];
  raise(procedure.errors, is_fault(served.error_code) ? 1 : 0);
  raise(procedure.received_bytes, served.received_bytes);
  raise(procedure.sent_bytes, served.sent_bytes);
  raise(procedure.total_latency_ns, served.latency / 1ns);
  const auto* bound = std::ranges::lower_bound(wire::latency_bounds, served.latency);
  raise(procedure.latency_counts[bound - wire::latency_bounds.begin()], 1);

  if (wire::metered_methods()[position].work == wire::Work::other) return;
  raise(client_->requests, 1);
  raise(client_->read_bytes, served.sent_bytes);
  raise(client_->written_bytes, served.received_bytes);
}

Meter Meters::meter_for(const EventLoop& loop, ClientName client) {
  const std::lock_guard lock(mutex_);
  if (clients_.size() > clients_after_forgetting_ + max_departed_clients) {
    forget_departed(0s);
    clients_after_forgetting_ = clients_.size();
  }
  std::shared_ptr<Meter::Client>& known = clients_[std::move(client)];
  if (!known) known = std::make_shared<Meter::Client>();
  known->seen_connected_at = std::chrono::steady_clock::now();
  Meter meter;
  meter.procedures_ = procedures_.try_emplace(&loop, wire::metered_methods().size()).first->second;
  meter.client_ = known;
  return meter;
}

void Meters::forget_departed(Duration after) {
  const TimePoint now = std::chrono::steady_clock::now();
  std::erase_if(clients_, [&](const auto& entry) {
    const bool is_connected = entry.second.use_count() > 1;
    if (is_connected) entry.second->seen_connected_at = now;
    return !is_connected && now - entry.second->seen_connected_at >= after;
  });
}

wire::MetersReplyT Meters::read(bool with_clients) {
  wire::MetersReplyT reply;
  reply.instance = instance_;
  reply.uptime_ns = (std::chrono::steady_clock::now() - started_at_) / 1ns;
  reply.refusals = refusals_;
  const std::lock_guard lock(mutex_);
  for (size_t position = 0; position < wire::metered_methods().size(); ++position) {
    const wire::MeteredMethod& method = wire::metered_methods()[position];
    wire::ProcedureMeterT sum{.name = std::string(method.name), .work = method.work};
    sum.latency_counts.resize(wire::latency_count_size);
    for (const auto& [loop, procedures] : procedures_) {
      const Meter::Procedure& part = procedures[position];
      sum.errors += part.errors;
      sum.received_bytes += part.received_bytes;
      sum.sent_bytes += part.sent_bytes;
      sum.total_latency_ns += part.total_latency_ns;
      std::ranges::transform(sum.latency_counts, part.latency_counts, sum.latency_counts.begin(),
                             std::plus<uint64_t>());
    }
    if (std::ranges::max(sum.latency_counts) == 0) continue;
    reply.procedures.push_back(std::make_unique<wire::ProcedureMeterT>(std::move(sum)));
  }
  if (with_clients) list_clients(reply);
  return reply;
}

void Meters::list_clients(wire::MetersReplyT& reply) {
  forget_departed(departed_client_memory);
  const TimePoint now = std::chrono::steady_clock::now();
  const bool ranks_anew = now >= ranked_at_ + min_ranking_interval;
  if (ranks_anew) ranked_at_ = now;
  std::vector<std::pair<const ClientName*, Meter::Client*>> listed;
  for (const auto& [name, client] : clients_) {
    if (client->requests == 0) continue;
    listed.emplace_back(&name, client.get());
    if (!ranks_anew) continue;
    const auto total =
        wire::busyness<uint64_t>(client->requests, client->read_bytes + client->written_bytes);
    client->recent_busyness = total - std::exchange(client->busyness, total);
  }
  reply.omits_clients = listed.size() > wire::max_metered_clients;
  if (reply.omits_clients) {
    std::ranges::stable_sort(listed, std::greater(),
                             [](const auto& entry) { return entry.second->recent_busyness; });
    listed.resize(wire::max_metered_clients);
  }
  for (const auto& [name, client] : listed) {
    wire::ClientMeterT& meter = *reply.clients.emplace_back(std::make_unique<wire::ClientMeterT>());
    std::tie(meter.host, meter.pid, meter.program, meter.token) = *name;
    meter.requests = client->requests;
    meter.read_bytes = client->read_bytes;
    meter.written_bytes = client->written_bytes;
  }
}

}  // namespace spate::io
