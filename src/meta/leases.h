// Clients' leases in the store, and their lists of open files.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kv/store.h"
#include "meta/records.h"
#include "wire/meta.h"

namespace spate::meta {

using Lease = wire::ClientLeaseT;
using Leases = std::map<ClientId, Lease>;

inline bool is_live(const Lease& lease) { return !lease.released && !lease.expired; }

Result<std::optional<Lease>> read_lease(kv::Transaction& transaction, ClientId client,
                                        kv::Read read);
void write_lease(kv::Transaction& transaction, ClientId client, const Lease& lease);

Result<wire::LeaseReplyT> renew_lease(kv::Transaction& transaction,
                                      const wire::LeaseRequestT& request);

// A live lease lets go of its files and locks. An expired or released one goes, with its outcomes.
// Nothing happens if the lease is no longer as it was `seen`.
Result<> expire_lease(kv::Transaction& transaction, ClientId client, const Lease& seen);

Result<Leases> read_all_leases(kv::Store& store);
Result<std::vector<InodeId>> read_open_files(kv::Store& store, ClientId client);

}  // namespace spate::meta
