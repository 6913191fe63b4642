#include "cluster/election.h"

#include <algorithm>
#include <cerrno>

#include "base/random.h"
#include "wire/codec.h"

namespace spate::cluster {
namespace {

// They are apart so that a renewal does not conflict with the manager's own saves.
constexpr std::string_view manager_key = "cm";
constexpr std::string_view renewals_key = "cr";

// A longer gap between looks means that the store was out of reach, most likely for the holder too.
constexpr Duration max_counted_gap = 1s;

static_assert(manager_lease * 5 <= takeover_after * 4);

// A damaged record has a holder that nobody can be, so it is waited out and replaced.
Result<wire::ManagerRecordT> read_manager(kv::Transaction& transaction) {
  const auto stored = SPATE_TRY(transaction.get(manager_key, kv::Read::serializable));
  if (!stored) return wire::ManagerRecordT{};
  auto record = wire::decode_record<wire::ManagerRecordT>(*stored, "the manager's record");
  if (!record && record.error().code == EBADMSG) return wire::ManagerRecordT{.term = UINT64_MAX};
  return record;
}

}  // namespace

Election::Election(kv::Store& store, const io::Clock& clock, std::string address)
    : store_(store), clock_(clock), address_(std::move(address)), own_term_(Term{unique_id()}) {}

Result<> Election::step() {
  const std::unique_ptr<kv::Transaction> transaction = SPATE_TRY(store_.begin());
  transaction->prefetch(renewals_key);
  const wire::ManagerRecordT holder = SPATE_TRY(read_manager(*transaction));
  if (const Term term{holder.term}; term != own_term_) {
    if (standing().term != Term::none) own_term_ = Term{unique_id()};
    // This read makes a takeover conflict with a renewal that comes just in time.
    const auto renewals = SPATE_TRY(transaction->get(renewals_key, kv::Read::serializable));
    const bool has_lapsed = watch({term, kv::decode_counter(renewals.value_or("")).value_or(0)});
    const bool takes_over = (term == Term::none || has_lapsed) && clock_.now() >= rests_until_;
    publish({.manager_address = takes_over ? "" : holder.address});
    if (!takes_over) return {};
    transaction->set(manager_key, wire::encode_record(wire::ManagerRecordT{.term = raw(own_term_),
                                                                           .address = address_}));
  }
  transaction->add(renewals_key, 1);
  // The others cannot see the renewal any sooner, so they count from later than this.
  const TimePoint renewed_at = clock_.now();
  SPATE_TRY(transaction->commit());
  publish({.term = own_term_}, renewed_at + manager_lease);
  return {};
}

Result<> Election::resign(Duration rest) {
  publish({});
  rests_until_ = clock_.now() + rest;
  const Term term = std::exchange(own_term_, Term{unique_id()});
  const std::unique_ptr<kv::Transaction> transaction = SPATE_TRY(store_.begin());
  if (Term{SPATE_TRY(read_manager(*transaction)).term} == term) vacate_manager(*transaction);
  return transaction->commit();
}

bool Election::watch(Sighting sighting) {
  const TimePoint now = clock_.now();
  const Duration gap = std::min<Duration>(now - std::exchange(sighted_at_, now), max_counted_gap);
  still_for_ = std::exchange(last_sighting_, sighting) == sighting ? still_for_ + gap : 0s;
  return still_for_ >= takeover_after;
}

void Election::publish(Standing standing, TimePoint holds_until) {
  const std::lock_guard lock(mutex_);
  standing_ = std::move(standing);
  holds_until_ = holds_until;
}

Election::Standing Election::standing() const {
  const std::lock_guard lock(mutex_);
  return standing_;
}

bool Election::holds(Term term) const {
  const std::lock_guard lock(mutex_);
  return term != Term::none && standing_.term == term && clock_.now() < holds_until_;
}

Result<std::unique_ptr<kv::Transaction>> FencedStore::begin() {
  std::unique_ptr<kv::Transaction> transaction = SPATE_TRY(store_.begin());
  if (Term{SPATE_TRY(read_manager(*transaction)).term} == term_) return transaction;
  return fail(ESTALE, "another meta server has become the manager");
}

void vacate_manager(kv::Transaction& transaction) { transaction.clear(manager_key); }

}  // namespace spate::cluster
