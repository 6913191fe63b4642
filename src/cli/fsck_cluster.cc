#include "cli/fsck_cluster.h"

#include <cerrno>

namespace spate::cli {

Result<wire::AuditReplyT> FsckCluster::serve(const wire::AuditRequestT& request) {
  return call_meta(request);
}

Result<wire::LinksReplyT> FsckCluster::serve(const wire::LinksRequestT& request) {
  return call_meta(request);
}

Result<wire::NamesReplyT> FsckCluster::serve(const wire::NamesRequestT& request) {
  return call_meta(request);
}

Result<wire::InspectReplyT> FsckCluster::serve(const wire::InspectRequestT& request) {
  wire::InspectReplyT reply = SPATE_TRY(call_meta(request));
  if (reply.inodes.size() == request.inodes.size()) return reply;
  return fail(EPROTO, "a meta server described {} inodes when asked for {}", reply.inodes.size(),
              request.inodes.size());
}

}  // namespace spate::cli
