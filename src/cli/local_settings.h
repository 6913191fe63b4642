// How the flags of `up` combine with the settings that an earlier `up` saved.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"
#include "io/transport.h"
#include "wire/cluster_records_generated.h"

namespace spate::cli {

// A field of `asked` is zero or empty where its flag was not given. `saved` is absent for a new
// cluster. `is_running` says whether any process still depends on the saved settings.
Result<wire::LocalSettingsT> settle(const wire::LocalSettingsT& asked,
                                    const std::optional<wire::LocalSettingsT>& saved,
                                    bool is_running);

inline io::TransportWords transport_of(const wire::LocalSettingsT& settings) {
  return {settings.transport, settings.rdma_devices, settings.rdma_provider};
}

}  // namespace spate::cli
