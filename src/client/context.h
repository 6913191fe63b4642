// The parts of a client that its files share.
#pragma once

#include "client/data_path.h"
#include "client/locks.h"
#include "client/lookups.h"
#include "client/memory_budget.h"
#include "client/peer_cache.h"
#include "client/sealed_trees.h"
#include "client/session.h"
#include "io/rdma/fabric.h"

namespace spate::client {

struct Context {
  Context(const Options& options, const io::ClusterKey& key)
      : options(options),
        key(key),
        fabric(options.transport),
        memory(options.memory_bytes),
        session(options, key, files, [this](auto term) { locks.on_renewal(term); }),
        data(options, key, fabric, session.id(), session),
        lock_link(session, files),
        locks(lock_link, options.deadline),
        lookups(session.scheduler(), Lookups::through(session)),
        sealed(*this, options) {}

  // Each side's threads post to the other's, so all stop before either goes.
  ~Context() {
    if (cache) cache->leave();
    data.stop();
    session.stop();
  }

  const Options options;
  const io::ClusterKey key;
  io::rdma::Fabric fabric;
  MemoryBudget memory;
  FileTable files;
  Session session;
  DataPath data;
  SessionLockLink lock_link;
  Locks locks;
  Lookups lookups;
  SealedTrees sealed;
  std::unique_ptr<PeerCache> cache;  // Null if there is none.
};

}  // namespace spate::client
