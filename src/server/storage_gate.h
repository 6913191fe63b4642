// What a storage node lets a token holder do: use the files that a meta server has signed for, and
// the caches that its token names.
#pragma once

#include "cluster/routing.h"
#include "io/cluster_key.h"
#include "io/rpc.h"

namespace spate::server {

// For a request that has a token.
Result<> check_token_request(const io::ClusterKey& key, const cluster::Routing& routing,
                             const io::Request& request);

}  // namespace spate::server
