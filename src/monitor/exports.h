// What each role exports to Prometheus. docs/monitoring.md lists the names, which are kept for
// good.
#pragma once

#include "monitor/http_server.h"
#include "monitor/metrics.h"
#include "wire/cluster.h"
#include "wire/meters.h"

namespace spate::monitor {

struct Role {
  const char* name;
  // The error says why it cannot serve now.
  std::function<Result<>()> check_ready;
  std::function<void(Metrics&)> add_metrics;
};

// /metrics, /healthz and /readyz.
Routes routes_of(const Role& role);

void add_meters(Metrics& metrics, const wire::MetersReplyT& meters);
// One of those that `spate status` shows.
void add_counter(Metrics& metrics, const wire::CounterT& counter);
void add_disk(Metrics& metrics, const wire::DiskReportT& disk);
void add_cluster(Metrics& metrics, const wire::StatusReplyT& status);

}  // namespace spate::monitor
