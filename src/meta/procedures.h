// The meaning of each request, as sequential code over one transaction. FileSystem runs them.
#pragma once

#include <optional>
#include <span>

#include "meta/cutter.h"
#include "meta/path.h"
#include "meta/trees.h"
#include "wire/bucket.h"
#include "wire/peers.h"
#include "wire/seal.h"
#include "wire/token.h"

namespace spate::meta {

// What a procedure has besides its request.
struct Context {
  Inodes inodes;
  const GetRouting& routing;
  // An unused id, if the request may make an inode.
  InodeId fresh_id;
  int64_t grant_expires_s;
  // Set, with the error `postponed`, to a file whose cut has to be finished first.
  std::optional<InodeId>& unfinished_cut;
  Trees trees{inodes};
  // More unused ids, for an import.
  std::span<const InodeId> spare_ids;
};

// In names.cc.
Result<wire::InodeReplyT> run(Context& context, const wire::StatRequestT& request);
Result<wire::ListReplyT> run(Context& context, const wire::ListRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::MakeRequestT& request);
Result<wire::EmptyT> run(Context& context, const wire::RemoveRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::SetLayoutRequestT& request);

// In moves.cc.
Result<wire::EmptyT> run(Context& context, const wire::RenameRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::LinkRequestT& request);

// In files.cc. A truncation only begins here: its reply's inode is still `cutting`.
Result<wire::OpenReplyT> run(Context& context, const wire::OpenRequestT& request);
Result<wire::OpenReplyT> run(Context& context, const wire::GrantRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::ChangeRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::PublishRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::AllocateRequestT& request);

// In attributes.cc.
Result<wire::GetAttributeReplyT> run(Context& context, const wire::GetAttributeRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::SetAttributeRequestT& request);

// In quotas.cc.
Result<wire::EmptyT> run(Context& context, const wire::SetQuotaRequestT& request);
Result<wire::UsageReplyT> run(Context& context, const wire::UsageRequestT& request);

// In detachments.cc.
Result<wire::EmptyT> run(Context& context, const wire::DetachRequestT& request);

// In sealing.cc and seal_routes.cc.
Result<wire::SealReplyT> run(Context& context, const wire::SealRequestT& request);
Result<wire::FindSealReplyT> run(Context& context, const wire::FindSealRequestT& request);

// In links.cc, imports.cc, objects.cc and peers.cc.
Result<wire::BucketReplyT> run(Context& context, const wire::BucketRequestT& request);
Result<wire::ImportReplyT> run(Context& context, const wire::ImportRequestT& request);
Result<wire::ObjectReplyT> run(Context& context, const wire::ObjectRequestT& request);
Result<wire::PeersReplyT> run(Context& context, const wire::PeersRequestT& request);

// In tokens.cc.
Result<wire::TokenReplyT> run(Context& context, const wire::TokenRequestT& request);

// Has the request run again once the file's cut is finished.
Result<> check_not_cutting(Context& context, const Inode& file);
// For the file that gets the fresh id.
Result<wire::Layout> layout_for(const Context& context, const wire::Layout& pattern);
// The only source of grants. EPERM for one to write a sealed file.
Result<wire::OpenReplyT> reply_with_grant(Context& context, Inode file, bool write);

// Enters a new inode at `place`, where nothing is. The caller completes and saves it.
Result<Inode> add_inode(Context& context, const Caller& caller, const Place& place,
                        wire::FileKind kind, uint32_t mode, uint64_t device = 0);

inline wire::InodeReplyT reply_with(Inode inode) {
  wire::InodeReplyT reply;
  reply.inode = std::make_unique<Inode>(std::move(inode));
  return reply;
}

}  // namespace spate::meta
