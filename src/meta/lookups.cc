#include "meta/lookups.h"

#include <map>
#include <tuple>

#include "io/rpc.h"
#include "meta/scope.h"
#include "meta/scout.h"
#include "meta/subject.h"

namespace spate::meta {
namespace {

// Leaves the last lookup, which may follow 40 long symlinks, most of the transaction's time.
constexpr Duration lookups_time_slice = kv::max_transaction_age / 5;
constexpr size_t max_remembered_reads = 1024;

// A read-only view of a transaction, which asks it for each key once.
class SharedReads final : public kv::Transaction {
 public:
  explicit SharedReads(kv::Transaction& real) : real_(real) {}

  Result<std::optional<std::string>> get(std::string_view key, kv::Read) override {
    if (const auto known = values_.find(key); known != values_.end()) return known->second;
    std::optional<std::string> value = SPATE_TRY(real_.get(key, kv::Read::snapshot));
    if (values_.size() < max_remembered_reads) values_.emplace(key, value);
    return value;
  }

  Result<std::vector<kv::KeyValue>> get_range(const kv::KeyRange& range, size_t limit,
                                              kv::Read) override {
    return real_.get_range(range, limit, kv::Read::snapshot);
  }

  void prefetch(std::string_view key) override { real_.prefetch(key); }

  void set(std::string_view, std::string_view) override { forbid_writing(); }
  void clear(std::string_view) override { forbid_writing(); }
  void clear_range(const kv::KeyRange&) override { forbid_writing(); }
  void add(std::string_view, int64_t) override { forbid_writing(); }
  void max(std::string_view, uint64_t) override { forbid_writing(); }
  Result<> commit() override { return {}; }

 private:
  static void forbid_writing() { SPATE_CHECK(!"a lookup writes nothing"); }

  kv::Transaction& real_;
  std::map<std::string, std::optional<std::string>, std::less<>> values_;
};

template <class Request>
Result<wire::LookupOutcomeT> answer_lookup(Context& context, const Request& request,
                                           bool is_remote) {
  wire::LookupOutcomeT outcome;
  if (is_remote) prefetch_path(context.inodes.transaction(), request.at, request.path);
  if (auto reply = run_in_scope(context, request)) {
    outcome.inode = std::move(reply->inode);
    if constexpr (requires { reply->grant; }) outcome.grant = std::move(reply->grant);
  } else {
    Error error = fail_request(request, std::move(reply).error()).error();
    if (io::is_transient(error)) return fail(std::move(error));
    outcome.failure = std::make_unique<wire::FailureT>();
    outcome.failure->code = error.code;
    outcome.failure->message = std::move(error.message);
  }
  return outcome;
}

}  // namespace

Result<> check_lookups(const wire::LookupsRequestT& request) {
  if (request.lookups.empty() || request.lookups.size() > wire::max_lookups) {
    return fail(EINVAL, "a request has {} lookups; it may have 1 to {}", request.lookups.size(),
                wire::max_lookups);
  }
  for (const auto& lookup : request.lookups) {
    const wire::OpenRequestT* open = lookup->open.get();
    if ((open == nullptr) == (lookup->stat == nullptr)) {
      return fail(EINVAL, "a lookup must have either a stat or an open");
    }
    if (open != nullptr && (open->write || open->create || open->truncate)) {
      return fail(EINVAL, "{}: an open among lookups may only read", subject_of(*open));
    }
  }
  return {};
}

Result<> answer_lookups(kv::Transaction& transaction, const io::Clock& clock,
                        const GetRouting& routing, int64_t grant_expires_s,
                        const wire::LookupsRequestT& request, wire::LookupsReplyT& reply) {
  std::optional<InodeId> unfinished_cut;
  const auto context_for = [&](kv::Transaction& reader) {
    return Context{Inodes(reader, clock.wall_time()), routing, InodeId::none, grant_expires_s,
                   unfinished_cut};
  };
  const auto answer = [&, is_remote = transaction.is_remote()](Context& context, size_t number) {
    const wire::LookupT& lookup = *request.lookups[number];
    return lookup.open ? answer_lookup(context, *lookup.open, is_remote)
                       : answer_lookup(context, *lookup.stat, is_remote);
  };
  const size_t answered = reply.outcomes.size();
  scout(transaction, request.lookups.size() - answered, [&](kv::Transaction& scouting, size_t i) {
    Context context = context_for(scouting);
    std::ignore = answer(context, answered + i);
  });

  SharedReads reads(transaction);
  Context context = context_for(reads);
  const TimePoint stop_at = clock.now() + lookups_time_slice;
  while (reply.outcomes.size() < request.lookups.size()) {
    wire::LookupOutcomeT outcome = SPATE_TRY(answer(context, reply.outcomes.size()));
    reply.outcomes.push_back(std::make_unique<wire::LookupOutcomeT>(std::move(outcome)));
    if (clock.now() >= stop_at) break;
  }
  return {};
}

}  // namespace spate::meta
