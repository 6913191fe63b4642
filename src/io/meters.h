// Counts what a server serves, by procedure and by client. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "base/random.h"
#include "base/result.h"
#include "wire/meters.h"

namespace spate::io {

class EventLoop;

// What the requests of one connection are counted in.
class Meter {
 public:
  struct Served {
    wire::Method method;
    Duration latency;
    size_t received_bytes;
    size_t sent_bytes;
    int error_code;
  };

  void add(const Served& served) const;

 private:
  friend class Meters;
  using Count = std::atomic<uint64_t>;

  struct Procedure {
    Count errors, received_bytes, sent_bytes, total_latency_ns;
    std::array<Count, wire::latency_count_size> latency_counts;
  };
  struct Client {
    Count requests, read_bytes, written_bytes;
    TimePoint seen_connected_at;
    // As of the last ranking, and since the one before it.
    uint64_t busyness = 0;
    uint64_t recent_busyness = 0;
  };

  std::span<Procedure> procedures_;
  std::shared_ptr<Client> client_;
};

class Meters {
 public:
  // Host, pid, program and token, as in wire::ClientMeter.
  using ClientName = std::tuple<std::string, uint32_t, std::string, std::string>;

  // Each loop has counts of its own, so that they do not contend. The result must not outlive this.
  Meter meter_for(const EventLoop& loop, ClientName client);
  void count_refusal() { ++refusals_; }

  wire::MetersReplyT read(bool with_clients);

 private:
  void forget_departed(Duration after);
  void list_clients(wire::MetersReplyT& reply);

  const uint64_t instance_ = unique_id();
  const TimePoint started_at_ = std::chrono::steady_clock::now();
  std::atomic<uint64_t> refusals_ = 0;

  std::mutex mutex_;
  std::map<const EventLoop*, std::vector<Meter::Procedure>> procedures_;
  std::map<ClientName, std::shared_ptr<Meter::Client>> clients_;
  size_t clients_after_forgetting_ = 0;
  TimePoint ranked_at_ = TimePoint::min();
};

}  // namespace spate::io
