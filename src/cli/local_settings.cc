#include "cli/local_settings.h"

#include <algorithm>
#include <cerrno>

#include "cli/command.h"
#include "cluster/membership.h"

namespace spate::cli {
namespace {

constexpr uint32_t default_nodes = 3;

Result<wire::LocalSettingsT> settle_new(wire::LocalSettingsT settings) {
  if (settings.nodes == 0) settings.nodes = std::max(default_nodes, settings.replicas);
  if (settings.replicas == 0)
    settings.replicas = std::min(cluster::default_replicas, settings.nodes);
  if (settings.replicas > settings.nodes) {
    return fail(misuse, "--replicas {} needs as many nodes, but --nodes is {}", settings.replicas,
                settings.nodes);
  }
  return settings;
}

}  // namespace

Result<wire::LocalSettingsT> settle(const wire::LocalSettingsT& asked,
                                    const std::optional<wire::LocalSettingsT>& saved,
                                    bool is_running) {
  // Settings whose meta server never started bind nobody.
  if (!saved || saved->port == 0) return settle_new(asked);

  if (asked.replicas != 0 && asked.replicas != saved->replicas) {
    return fail(EINVAL, "this cluster was made with --replicas {}, which cannot change to {}",
                saved->replicas, asked.replicas);
  }
  if (asked.nodes != 0 && asked.nodes < saved->nodes) {
    return fail(EINVAL, "this cluster has data on {} nodes, so it cannot shrink to --nodes {}",
                saved->nodes, asked.nodes);
  }
  wire::LocalSettingsT settings = *saved;
  settings.nodes = std::max(asked.nodes, saved->nodes);
  // The running processes were given these when they started.
  const auto take = [&](auto field, std::string_view flag) -> Result<> {
    if (asked.*field == wire::LocalSettingsT().*field || asked.*field == settings.*field) return {};
    if (is_running) {
      return fail(EBUSY, "the cluster is running with another {}; run 'spate down' to change it",
                  flag);
    }
    settings.*field = asked.*field;
    return {};
  };
  SPATE_TRY(take(&wire::LocalSettingsT::store, "--store"));
  if (asked.metas >= saved->metas)
    settings.metas = asked.metas;  // Only more can join a running one.
  SPATE_TRY(take(&wire::LocalSettingsT::metas, "--metas"));
  SPATE_TRY(take(&wire::LocalSettingsT::port, "--port"));
  SPATE_TRY(take(&wire::LocalSettingsT::capacity_bytes, "--capacity"));
  SPATE_TRY(take(&wire::LocalSettingsT::replace_after_ms, "--replace-after"));
  SPATE_TRY(take(&wire::LocalSettingsT::scrub_interval_ms, "--scrub-interval"));
  SPATE_TRY(take(&wire::LocalSettingsT::transport, "--transport"));
  SPATE_TRY(take(&wire::LocalSettingsT::rdma_devices, "--rdma-devices"));
  SPATE_TRY(take(&wire::LocalSettingsT::rdma_provider, "--rdma-provider"));
  return settings;
}

}  // namespace spate::cli
