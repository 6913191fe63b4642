#include "meta/leases.h"

#include <algorithm>
#include <cerrno>
#include <span>

#include "meta/keys.h"
#include "meta/seals.h"

namespace spate::meta {
namespace {

constexpr size_t files_per_part = 8192;
constexpr size_t max_parts = wire::max_open_files / files_per_part;
constexpr size_t leases_per_page = 1024;
// However many clients there are, a server asks for no more than one renewal in this time.
constexpr Duration renewal_spacing = 1ms;
constexpr std::string_view lease_name = "a client's lease";

static_assert(files_per_part * sizeof(InodeId) < kv::max_value_bytes);
static_assert(wire::max_open_files * sizeof(InodeId) < kv::max_transaction_bytes);

void write_open_files(kv::Transaction& transaction, ClientId client, Lease& lease,
                      std::span<const uint64_t> inodes) {
  if (lease.has_open_files) transaction.clear_range(keys::open_files(client));
  lease.has_open_files = !inodes.empty();
  for (uint64_t part = 0; !inodes.empty(); ++part) {
    const auto slice = inodes.first(std::min(inodes.size(), files_per_part));
    const wire::OpenFilesT record{.inodes = {slice.begin(), slice.end()}};
    transaction.set(keys::open_files(client, part), wire::encode_record(record));
    inodes = inodes.subspan(slice.size());
  }
}

void drop_dependants(kv::Transaction& transaction, ClientId client, Lease& lease) {
  write_open_files(transaction, client, lease, {});
  transaction.clear_range({keys::outcome(client, lease.settled_below), keys::outcomes(client).end});
}

// Whether the stored list is the one that the client has in mind.
bool has_list_of(const Lease& lease, const wire::LeaseRequestT& request) {
  if (request.open_files_as_of == 0) return lease.listed_at == request.renewal;
  return lease.listed_at != 0 && lease.listed_at <= request.open_files_as_of;
}

Result<> check_renewal(const wire::LeaseRequestT& request) {
  if (request.client == ClientId::none || request.renewal == 0) {
    return fail(EINVAL, "a lease needs a client id and a renewal number above zero");
  }
  if (request.open_files.size() > wire::max_open_files) {
    return fail(EMFILE, "a client cannot have more than {} files open", wire::max_open_files);
  }
  if (const Duration lifetime = 1ms * request.lifetime_ms;
      lifetime != 0s &&
      (lifetime < wire::min_lease_lifetime || lifetime > wire::max_lease_lifetime)) {
    return fail(EINVAL, "a lease cannot last {:g} s", to_seconds(lifetime));
  }
  if (request.seals.size() > wire::max_held_seals) {
    return fail(EINVAL, "a lease cannot list more than {} seals", wire::max_held_seals);
  }
  return {};
}

// A revoked seal stays for as long as its holder lists it, since the holder's kernel may still be
// answering from it. But it gains no new holder, so that unsealing comes to an end.
void hold_seals(Lease& lease, std::vector<uint64_t> wanted, std::span<const uint64_t> revoked) {
  std::erase_if(wanted, [&](uint64_t seal) {
    return std::ranges::binary_search(revoked, seal) &&
           !std::ranges::binary_search(lease.seals, seal);
  });
  std::ranges::sort(wanted);
  lease.seals = std::move(wanted);
}

Result<> visit_leases(kv::Store& store, const std::function<void(ClientId, Lease)>& visit) {
  Sweep sweep(keys::leases());
  do {
    const auto page = SPATE_TRY(sweep.next_page(store, leases_per_page));
    for (const auto& [key, value] : page) {
      visit(keys::client_in(key), SPATE_TRY(wire::decode_record<Lease>(value, lease_name)));
    }
  } while (!sweep.at_start());
  return {};
}

}  // namespace

Result<std::optional<Lease>> read_lease(kv::Transaction& transaction, ClientId client,
                                        kv::Read read) {
  return read_record<Lease>(transaction, keys::lease(client), lease_name, read);
}

void write_lease(kv::Transaction& transaction, ClientId client, const Lease& lease) {
  transaction.set(keys::lease(client), wire::encode_record(lease));
}

Result<wire::LeaseReplyT> renew_lease(kv::Transaction& transaction,
                                      const wire::LeaseRequestT& request) {
  const ClientId client = request.client;
  SPATE_TRY(check_renewal(request));
  Lease lease =
      SPATE_TRY(read_lease(transaction, client, kv::Read::serializable)).value_or(Lease{});
  if (lease.released) return wire::LeaseReplyT{.revoked_seals = request.seals};
  if (request.release) {
    drop_dependants(transaction, client, lease);
    lease.released = true;
    lease.incarnation = 0;
    lease.expired = false;
    lease.seals.clear();
    write_lease(transaction, client, lease);
    return wire::LeaseReplyT{.revoked_seals = request.seals};
  }

  std::vector<uint64_t> revoked = SPATE_TRY(revoked_among(transaction, request.seals));
  std::ranges::sort(revoked);
  if (request.renewal > lease.renewal) {
    lease.renewal = request.renewal;
    lease.expired = false;
    lease.lifetime_ms = request.lifetime_ms;
    if (lease.incarnation == 0) lease.incarnation = request.renewal;
    // Starting at the old mark spares the store a walk over what it has already deleted.
    if (request.settled_below > lease.settled_below) {
      transaction.clear_range({keys::outcome(client, lease.settled_below),
                               keys::outcome(client, request.settled_below)});
      lease.settled_below = request.settled_below;
    }
    if (request.open_files_as_of == 0) {
      write_open_files(transaction, client, lease, request.open_files);
      lease.listed_at = request.renewal;
    }
    if (has_list_of(lease, request) && !request.provisional) ++lease.confirmations;
    hold_seals(lease, request.seals, revoked);
    write_lease(transaction, client, lease);
  }

  wire::LeaseReplyT reply{.needs_open_files = !has_list_of(lease, request),
                          .incarnation = lease.incarnation};
  // A renewal that was overtaken may list seals that the lease does not hold.
  for (const uint64_t seal : request.seals) {
    if (std::ranges::binary_search(revoked, seal) ||
        !std::ranges::binary_search(lease.seals, seal)) {
      reply.revoked_seals.push_back(seal);
    }
  }
  if (!request.seals.empty()) reply.route_generation = SPATE_TRY(route_generation(transaction));
  return reply;
}

Duration renewal_pause(size_t clients) {
  const Duration pause = renewal_spacing * static_cast<int64_t>(clients);
  return pause > wire::lease_renewal_interval ? pause : 0s;
}

Result<> expire_lease(kv::Transaction& transaction, ClientId client, const Lease& seen) {
  std::optional<Lease> lease = SPATE_TRY(read_lease(transaction, client, kv::Read::serializable));
  if (lease != seen) return {};
  if (is_live(*lease)) {
    write_open_files(transaction, client, *lease, {});
    lease->listed_at = 0;
    lease->expired = true;
    lease->incarnation = 0;
    lease->seals.clear();
    write_lease(transaction, client, *lease);
  } else {
    drop_dependants(transaction, client, *lease);
    transaction.clear(keys::lease(client));
  }
  return {};
}

Result<Leases> read_all_leases(kv::Store& store) {
  Leases leases;
  SPATE_TRY(visit_leases(store, [&](ClientId client, Lease lease) {
    leases.emplace_hint(leases.end(), client, std::move(lease));
  }));
  return leases;
}

Result<size_t> count_live_leases(kv::Store& store) {
  size_t live = 0;
  SPATE_TRY(
      visit_leases(store, [&](ClientId, const Lease& lease) { live += is_live(lease) ? 1 : 0; }));
  return live;
}

Result<size_t> count_seal_holders(kv::Store& store, SealId seal) {
  size_t holders = 0;
  SPATE_TRY(visit_leases(store, [&](ClientId, const Lease& lease) {
    if (std::ranges::binary_search(lease.seals, raw(seal))) ++holders;
  }));
  return holders;
}

Result<std::vector<InodeId>> read_open_files(kv::Store& store, ClientId client) {
  // In one page, because a renewal can move a file from one part to another.
  const auto parts = SPATE_TRY(Sweep(keys::open_files(client)).next_page(store, max_parts));
  std::vector<InodeId> files;
  for (const kv::KeyValue& part : parts) {
    const auto record =
        SPATE_TRY(wire::decode_record<wire::OpenFilesT>(part.value, "a list of open files"));
    for (const uint64_t inode : record.inodes) files.push_back(InodeId{inode});
  }
  return files;
}

}  // namespace spate::meta
