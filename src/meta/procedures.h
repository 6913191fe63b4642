// The meaning of each request, as sequential code over one transaction. FileSystem runs them.
#pragma once

#include <cerrno>
#include <optional>

#include "meta/cutter.h"
#include "meta/path.h"
#include "meta/tree.h"

namespace spate::meta {

// The error of a request that cannot be served yet. It reaches the client as EAGAIN, which inside
// a transaction would mean "run again at once".
inline constexpr int postponed = ERESTART;

// What a procedure has besides its request.
struct Context {
  Tree tree;
  const GetRouting& routing;
  // An unused id, if the request may make an inode.
  InodeId fresh_id;
  int64_t grant_expires_s;
  // Set, with the error `postponed`, to a file whose cut has to be finished first.
  std::optional<InodeId>& unfinished_cut;
};

// In names.cc.
Result<wire::InodeReplyT> run(Context& context, const wire::StatRequestT& request);
Result<wire::ListReplyT> run(Context& context, const wire::ListRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::MakeRequestT& request);
Result<wire::EmptyT> run(Context& context, const wire::RemoveRequestT& request);
Result<wire::EmptyT> run(Context& context, const wire::RenameRequestT& request);

// In files.cc. A truncation only begins here: its reply's inode is still `cutting`.
Result<wire::OpenReplyT> run(Context& context, const wire::OpenRequestT& request);
Result<wire::OpenReplyT> run(Context& context, const wire::GrantRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::ChangeRequestT& request);
Result<wire::InodeReplyT> run(Context& context, const wire::PublishRequestT& request);

// Enters a new inode at `place`, where nothing is. The caller completes and saves it.
Result<Inode> add_inode(Context& context, const Caller& caller, const Place& place,
                        wire::FileKind kind, uint32_t mode);

inline wire::InodeReplyT reply_with(Inode inode) {
  wire::InodeReplyT reply;
  reply.inode = std::make_unique<Inode>(std::move(inode));
  return reply;
}

}  // namespace spate::meta
