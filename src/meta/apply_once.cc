#include "meta/apply_once.h"

#include <cerrno>

#include "meta/keys.h"
#include "meta/leases.h"
#include "meta/procedures.h"

namespace spate::meta {
namespace {

using Outcome = wire::RequestOutcomeT;

Result<> check_awaited(kv::Transaction& transaction, const wire::RequestId& id) {
  // A snapshot read, or every renewal would conflict with every request. A renewal that settles
  // this very request clears the key of its outcome, and conflicts through that.
  auto lease = SPATE_TRY(read_lease(transaction, id.client(), kv::Read::snapshot));
  if (!lease || lease->expired) {
    // Outcomes go a set time after their lease expires, so a new one needs a live lease.
    lease =
        SPATE_TRY(read_lease(transaction, id.client(), kv::Read::serializable)).value_or(Lease{});
    lease->expired = false;
    write_lease(transaction, id.client(), *lease);
  }
  if (lease->released || id.sequence() < lease->settled_below) {
    return fail(EALREADY, "request {} came after its client had stopped waiting", id.sequence());
  }
  return {};
}

Outcome success_with(const Buffer& reply) {
  Outcome success;
  const auto* bytes = reinterpret_cast<const uint8_t*>(reply.data());
  success.reply.assign(bytes, bytes + reply.size());
  return success;
}

// The stored outcome of the request, or else the one that `decide` gives, which is then stored.
Result<Outcome> settle(kv::Store& store, const wire::RequestId& id, wire::Method method,
                       const std::function<void(kv::Transaction&)>& prefetch,
                       const std::function<Result<Outcome>(kv::Transaction&)>& decide) {
  const std::string key = keys::outcome(id.client(), id.sequence());
  return kv::transact(store, [&](kv::Transaction& transaction) -> Result<Outcome> {
    transaction.prefetch(keys::lease(id.client()));
    if (prefetch) prefetch(transaction);
    auto earlier = SPATE_TRY(read_record<Outcome>(transaction, key, "a request's outcome"));
    if (earlier) return *std::move(earlier);
    SPATE_TRY(check_awaited(transaction, id));
    Outcome outcome = SPATE_TRY(decide(transaction));
    outcome.method = raw(method);
    transaction.set(key, wire::encode_record(outcome));
    return outcome;
  });
}

}  // namespace

Result<Buffer> apply_once(kv::Store& store, const wire::RequestId& id, wire::Method method,
                          const std::function<Result<Buffer>(kv::Transaction&)>& work,
                          const std::function<void(kv::Transaction&)>& prefetch) {
  if (id.client() == ClientId::none) return fail(EINVAL, "a change needs a request id");

  std::optional<Error> refusal;
  Result<Outcome> outcome =
      settle(store, id, method, prefetch, [&](kv::Transaction& transaction) -> Result<Outcome> {
        const Result<Buffer> reply = work(transaction);
        if (!reply) {
          const Error& error = reply.error();
          if (error.code != EAGAIN && error.code != postponed) refusal = error;
          return fail(error);
        }
        return success_with(*reply);
      });
  // A refusal is stored too, without the writes that led up to it. Otherwise a delayed copy of the
  // request could succeed after the client was told that it had failed.
  if (refusal) {
    outcome = settle(store, id, method, nullptr, [&](kv::Transaction&) -> Result<Outcome> {
      Outcome failed;
      failed.failure = std::make_unique<wire::FailureT>();
      failed.failure->code = refusal->code;
      failed.failure->message = refusal->message;
      return failed;
    });
  }

  if (!outcome) return fail(std::move(outcome).error());
  if (outcome->method != raw(method)) {
    return fail(EINVAL, "request id {} was used for another kind of request", id.sequence());
  }
  if (outcome->failure) return fail({outcome->failure->code, outcome->failure->message});
  return Buffer::copy_of(
      {reinterpret_cast<const char*>(outcome->reply.data()), outcome->reply.size()});
}

Result<Buffer> apply_first_time(kv::Transaction& transaction, const wire::RequestId& id,
                                wire::Method method,
                                const std::function<Result<Buffer>(kv::Transaction&)>& work) {
  const auto unusual = [] { return fail(EAGAIN, "the request is a repeat, or is refused"); };
  const std::string key = keys::outcome(id.client(), id.sequence());
  if (id.client() == ClientId::none || SPATE_TRY(transaction.get(key, kv::Read::serializable)))
    return unusual();
  SPATE_TRY(check_awaited(transaction, id));
  Result<Buffer> reply = work(transaction);
  if (!reply) return unusual();
  Outcome outcome = success_with(*reply);
  outcome.method = raw(method);
  transaction.set(key, wire::encode_record(outcome));
  return reply;
}

}  // namespace spate::meta
