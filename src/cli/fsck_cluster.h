// How fsck reaches a cluster: its meta servers as an auditor, and single replicas.
#pragma once

#include "cli/server_calls.h"
#include "meta/auditor.h"

namespace spate::cli {

// Thread-safe.
class FsckCluster final : public meta::Auditor, public ServerCalls {
 public:
  using ServerCalls::ServerCalls;

  Result<wire::AuditReplyT> serve(const wire::AuditRequestT& request) override;
  Result<wire::LinksReplyT> serve(const wire::LinksRequestT& request) override;
  Result<wire::NamesReplyT> serve(const wire::NamesRequestT& request) override;
  Result<wire::InspectReplyT> serve(const wire::InspectRequestT& request) override;
};

}  // namespace spate::cli
