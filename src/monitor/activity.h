// What a cluster did between two readings of its servers' meters.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "wire/meters.h"

namespace spate::monitor {

// By the servers' addresses.
using Readings = std::map<std::string, wire::MetersReplyT>;

inline constexpr std::array shown_work{wire::Work::read, wire::Work::write, wire::Work::metadata};

struct Load {
  // Estimated from the counts, in seconds. Absent if there was no request.
  std::optional<double> latency_at(double fraction) const;

  double requests_per_s = 0;
  double bytes_per_s = 0;
  std::array<uint64_t, wire::latency_count_size> latency_counts{};
};

struct Loads {
  Load& operator[](wire::Work work) { return by_work.at(raw(work)); }
  const Load& operator[](wire::Work work) const { return by_work.at(raw(work)); }

  std::array<Load, shown_work.size()> by_work;
};

struct ClientLoad {
  std::string host;
  uint32_t pid = 0;
  std::string program;
  std::string token;
  double requests_per_s = 0;
  double read_bytes_per_s = 0;
  double written_bytes_per_s = 0;
};

struct Activity {
  Loads total;
  // Of the servers that are in both readings.
  std::map<std::string, Loads> servers;
  // Those that did anything, the busiest first.
  std::vector<ClientLoad> clients;
};

Activity activity_between(const Readings& before, const Readings& after);

}  // namespace spate::monitor
