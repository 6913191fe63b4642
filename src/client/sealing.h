// Seals and unseals directories. Each call blocks until the end, and takes up whatever an
// interrupted one left.
#pragma once

#include <functional>

#include "client/client.h"
#include "wire/seal.h"

namespace spate::client {

// Is called often. `listed` counts the entries that this call has put into the manifest.
using SealProgress = std::function<void(const wire::SealStatusT& status, uint64_t listed)>;

// Each of these gives the seals over the inode, as they are at its end.
Result<wire::SealReplyT> seals_over(Client& client, const wire::CallerT& caller, InodeId inode);
// If part of the tree cannot be sealed, none of it stays so. ECANCELED if someone unseals it first.
Result<wire::SealReplyT> seal_tree(Client& client, const wire::CallerT& caller, InodeId top,
                                   const SealProgress& progress);
// EINVAL if the directory has no seal of its own, but lies in a sealed tree.
Result<wire::SealReplyT> unseal_tree(Client& client, const wire::CallerT& caller, InodeId top,
                                     const SealProgress& progress);

}  // namespace spate::client
