// The sealed trees that a client has met, whose manifests answer for the meta servers. Thread-safe.
#pragma once

#include <memory>
#include <optional>

#include "client/location.h"
#include "client/options.h"
#include "wire/meta.h"

namespace spate::client {

struct Context;

class SealedTrees {
 public:
  SealedTrees(Context& context, const Options& options);
  ~SealedTrees();

  // Each gives what the meta servers would, or nothing if they have to be asked. They may block,
  // for a page of a manifest or for a tree that has just been noticed. While there is no tree, they
  // cost next to nothing.
  std::optional<Result<wire::InodeT>> stat(const wire::CallerT& caller, const Location& location,
                                           bool follow);
  // To read.
  std::optional<Result<wire::OpenReplyT>> open(const wire::CallerT& caller,
                                               const Location& location);
  std::optional<Result<wire::ListReplyT>> list(const wire::CallerT& caller,
                                               const Location& directory, const std::string& after,
                                               uint32_t limit);

  // The meta servers found `inode` at `location`. If it is sealed, this sets about taking up its
  // tree. Never blocks.
  void notice(const wire::CallerT& caller, const Location& location, const wire::InodeT& inode);

  // For how long from now another cache, such as the kernel's, may keep what the tree holds and
  // lacks: at most `wanted`, and zero if this client cannot vouch for the seal. Unsealing waits
  // that out. Ask before fetching what is to be kept. Never blocks.
  Duration lend(SealId seal, Duration wanted);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace spate::client
