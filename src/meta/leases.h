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

// The pause between renewals to ask of each of so many clients. Zero leaves them to their own pace.
Duration renewal_pause(size_t clients);

// A live lease lets go of its files, locks and seals. An expired or released one goes, with its
// outcomes. Nothing happens if the lease is no longer as it was `seen`.
Result<> expire_lease(kv::Transaction& transaction, ClientId client, const Lease& seen);

Result<Leases> read_all_leases(kv::Store& store);
Result<size_t> count_live_leases(kv::Store& store);
// How many leases list the seal. It reads page by page, so zero is final only if the seal was
// already revoked at the call: from then on no lease can add it.
Result<size_t> count_seal_holders(kv::Store& store, SealId seal);
Result<std::vector<InodeId>> read_open_files(kv::Store& store, ClientId client);

}  // namespace spate::meta
