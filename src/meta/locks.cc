#include "meta/locks.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <iterator>

#include "meta/apply_once.h"
#include "meta/leases.h"
#include "wire/lock_ranges.h"

namespace spate::meta {
namespace {

using wire::LockMode;
using wire::LockRanges;
using wire::LockVerdict;

constexpr std::string_view lock_tag = "mk";
constexpr std::string_view locks_name = "a client's locks";
constexpr size_t lock_records_per_page = 64;
// Of other clients' records, for one request. It keeps a transaction well within its time.
constexpr size_t max_examined_lock_bytes = 8 * mib;

static_assert(wire::max_lock_ranges * sizeof(wire::LockRange) + 1 * kib < kv::max_value_bytes);

std::string big_endian(uint64_t number) {
  const uint64_t swapped = std::byteswap(number);
  return {reinterpret_cast<const char*>(&swapped), sizeof swapped};
}

// Records are filed by their strongest mode. A request for a shared lock thus reads none of the
// records that other such requests write, and any number of them commit side by side.
std::string lock_prefix(const wire::LockRequestT& request, LockMode strongest) {
  return std::string(lock_tag) + big_endian(raw(request.inode)) +
         static_cast<char>(request.family) + static_cast<char>(strongest);
}

std::string lock_key(const wire::LockRequestT& request, LockMode strongest) {
  return lock_prefix(request, strongest) + big_endian(raw(request.id.client()));
}

LockMode strongest_mode(const LockRanges& ranges) {
  return ranges.empty() ? LockMode::none
                        : std::ranges::max(ranges, {}, &wire::LockRange::mode).mode();
}

Result<bool> lease_holds(kv::Transaction& transaction, ClientId client, uint64_t incarnation,
                         kv::Read read) {
  const std::optional<Lease> lease = SPATE_TRY(read_lease(transaction, client, read));
  return lease && incarnation != 0 && lease->incarnation == incarnation;
}

// A snapshot will do, since an incarnation that has ended never comes back.
Result<bool> is_in_force(kv::Transaction& transaction, const wire::ClientLocksT& locks) {
  return lease_holds(transaction, locks.client, locks.incarnation, kv::Read::snapshot);
}

wire::LockReplyT lock_reply(LockVerdict verdict, const wire::LockRange& obstacle = {}) {
  wire::LockReplyT reply;
  reply.verdict = verdict;
  reply.obstacle = obstacle;
  return reply;
}

Result<std::optional<wire::LockRange>> obstacle_in(kv::Transaction& transaction,
                                                   std::string_view record, ClientId asker,
                                                   const LockRanges& wanted) {
  const auto locks = SPATE_TRY(wire::decode_record<wire::ClientLocksT>(record, locks_name));
  if (locks.client == asker) return std::nullopt;
  for (const wire::LockRange& range : wanted) {
    const std::optional<wire::LockRange> obstacle = wire::find_obstacle(locks.ranges, range);
    if (obstacle) return SPATE_TRY(is_in_force(transaction, locks)) ? obstacle : std::nullopt;
  }
  return std::nullopt;
}

Result<wire::LockReplyT> judge(kv::Transaction& transaction, const wire::LockRequestT& request,
                               const LockRanges& wanted) {
  const kv::Read read = request.test ? kv::Read::snapshot : kv::Read::serializable;
  kv::KeyRange rivals = kv::KeyRange::with_prefix(lock_prefix(request, LockMode::exclusive));
  if (strongest_mode(wanted) == LockMode::exclusive) {
    rivals.begin = lock_prefix(request, LockMode::shared);
  }
  for (size_t examined_bytes = 0; examined_bytes < max_examined_lock_bytes;) {
    const auto page = SPATE_TRY(transaction.get_range(rivals, lock_records_per_page, read));
    for (const auto& [key, value] : page) {
      const auto obstacle = SPATE_TRY(obstacle_in(transaction, value, request.id.client(), wanted));
      if (obstacle) return lock_reply(LockVerdict::conflict, *obstacle);
      examined_bytes += key.size() + value.size();
    }
    if (page.size() < lock_records_per_page) return lock_reply(LockVerdict::granted);
    rivals.begin = page.back().key + '\0';
  }
  return lock_reply(LockVerdict::too_many);
}

// Clears the client's record, and gives what it held by it.
Result<LockRanges> take_own_locks(kv::Transaction& transaction, const wire::LockRequestT& request) {
  for (const LockMode mode : {LockMode::shared, LockMode::exclusive}) {
    const std::string key = lock_key(request, mode);
    auto own = SPATE_TRY(read_record<wire::ClientLocksT>(transaction, key, locks_name));
    if (!own) continue;
    transaction.clear(key);
    if (own->incarnation == request.incarnation) return std::move(own->ranges);
  }
  return LockRanges{};
}

void write_own_locks(kv::Transaction& transaction, const wire::LockRequestT& request,
                     const LockRanges& ranges) {
  if (ranges.empty()) return;
  const wire::ClientLocksT record{
      .client = request.id.client(), .incarnation = request.incarnation, .ranges = ranges};
  transaction.set(lock_key(request, strongest_mode(ranges)), wire::encode_record(record));
}

Result<wire::LockReplyT> replace_locks(kv::Transaction& transaction,
                                       const wire::LockRequestT& request) {
  if (!SPATE_TRY(lease_holds(transaction, request.id.client(), request.incarnation,
                             kv::Read::serializable))) {
    return lock_reply(LockVerdict::lease_lost);
  }
  const LockRanges held = SPATE_TRY(take_own_locks(transaction, request));
  LockRanges gained;
  std::ranges::copy_if(request.ranges, std::back_inserter(gained),
                       [&](const wire::LockRange& range) { return !wire::covers(held, range); });
  const wire::LockReplyT reply = gained.empty() ? lock_reply(LockVerdict::granted)
                                                : SPATE_TRY(judge(transaction, request, gained));
  write_own_locks(transaction, request,
                  reply.verdict == LockVerdict::granted ? request.ranges : held);
  return reply;
}

}  // namespace

Result<wire::LockReplyT> serve_lock(kv::Store& store, const wire::LockRequestT& request) {
  if (request.family > wire::LockFamily::MAX || !wire::is_valid(request.ranges)) {
    return fail(EINVAL, "a request for locks on inode {} is malformed", raw(request.inode));
  }
  if (request.ranges.size() > wire::max_lock_ranges) return lock_reply(LockVerdict::too_many);
  if (request.test) {
    return kv::transact(store, [&](kv::Transaction& transaction) {
      return judge(transaction, request, request.ranges);
    });
  }
  const Buffer reply = SPATE_TRY(apply_once(
      store, request.id, wire::Method::lock, [&](kv::Transaction& transaction) -> Result<Buffer> {
        return wire::encode(SPATE_TRY(replace_locks(transaction, request)));
      }));
  return wire::decode<wire::LockReplyT>(reply.span());
}

LockSweeper::LockSweeper(kv::Store& store)
    : store_(store), sweep_(kv::KeyRange::with_prefix(lock_tag)) {}

Result<> LockSweeper::step() {
  for (size_t pages = 0; pages < max_pages_per_step; ++pages) {
    const auto page = SPATE_TRY(sweep_.next_page(store_, lock_records_per_page));
    if (page.empty()) break;
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
      for (const auto& [key, value] : page) {
        const auto locks = SPATE_TRY(wire::decode_record<wire::ClientLocksT>(value, locks_name));
        if (SPATE_TRY(is_in_force(transaction, locks))) continue;
        // The client may have come back and locked the file again since the page was read.
        if (SPATE_TRY(transaction.get(key, kv::Read::serializable)) == value)
          transaction.clear(key);
      }
      return {};
    }));
    if (sweep_.at_start()) break;
  }
  return {};
}

}  // namespace spate::meta
