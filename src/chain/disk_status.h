// A disk's settings for background work, and what it says of itself.
#pragma once

#include <map>
#include <string>

#include "wire/cluster.h"

namespace spate::chain {

struct DiskOptions {
  // What one disk sends to syncing replicas, and what its scrub reads.
  uint64_t resync_bytes_per_s = 200 * mib;
  uint64_t scrub_bytes_per_s = 20 * mib;
  // The pause after a scrub has been through the whole disk. Zero turns scrubbing off.
  Duration scrub_interval = 24h;
};

struct DiskStatus {
  // Without `cluster` and `path`.
  wire::DiskReportT report;
  RoutingVersion routing_version{};
  std::map<std::string, uint64_t> counters;
};

}  // namespace spate::chain
