#include "meta/file_system.h"

#include <cerrno>

#include "cluster/stripe.h"
#include "meta/apply_once.h"
#include "meta/keys.h"
#include "meta/leases.h"
#include "meta/locks.h"
#include "meta/lookups.h"
#include "meta/naming.h"
#include "meta/scope.h"
#include "meta/seals.h"
#include "meta/subject.h"

namespace spate::meta {
namespace {

constexpr uint32_t namespace_format = 1;
// A request that keeps meeting other clients' truncations goes back to its own client.
constexpr int max_cuts_helped = 4;
// Larger requests are worth a thread, and would hold up the connections that share a loop.
constexpr size_t max_prompt_message_bytes = 4 * kib;
// When clients are many, their renewals wait this long to share a sync.
constexpr Duration crowded_renewal_patience = 10ms;

bool makes_inode(const wire::OpenRequestT& request) { return request.create; }
bool makes_inode(const wire::MakeRequestT&) { return true; }
bool makes_inode(const wire::SealRequestT& request) {
  return request.action == wire::SealAction::begin;
}
bool makes_inode(const auto&) { return false; }

// Enough for any one key, and for most pages.
size_t spare_ids_for(const wire::ImportRequestT& request) {
  return wire::max_object_key_bytes + 1 +
         std::min(request.objects.size(), wire::max_imported_objects);
}
size_t spare_ids_for(const auto&) { return 0; }

bool applies_once(const wire::OpenRequestT& request) { return request.create || request.truncate; }
bool applies_once(const wire::SealRequestT& request) {
  return request.action != wire::SealAction::show;
}
bool applies_once(const wire::TokenRequestT& request) {
  return request.action != wire::TokenAction::list;
}
bool applies_once(const auto&) { return true; }

// The file in the reply, if the request may have begun a cut.
Inode* truncated(const wire::OpenRequestT& request, wire::OpenReplyT& reply) {
  return request.truncate ? reply.inode.get() : nullptr;
}
Inode* truncated(const wire::ChangeRequestT& request, wire::InodeReplyT& reply) {
  return request.length ? reply.inode.get() : nullptr;
}
Inode* truncated(const wire::ObjectRequestT& request, wire::ObjectReplyT& reply) {
  const bool recalls =
      request.action == wire::ObjectAction::pin || request.action == wire::ObjectAction::unpin;
  return recalls ? reply.inode.get() : nullptr;
}
Inode* truncated(const auto&, auto&) { return nullptr; }

// A client that is starting or leaving waits for its renewal.
bool is_routine(const wire::LeaseRequestT& request) {
  return request.renewal > 1 && !request.release;
}
bool is_routine(const auto&) { return false; }

// The keys that a request is likely to read, as far as they can be told from the request alone.
template <class Request>
void prefetch_for(kv::Transaction& transaction, const Request& request) {
  if (!transaction.is_remote()) return;
  if constexpr (requires { request.path; }) prefetch_path(transaction, request.at, request.path);
  if constexpr (requires { request.new_path; }) {
    prefetch_path(transaction, request.new_at, request.new_path);
  }
  if (makes_inode(request)) transaction.prefetch(keys::tree(InodeId::root));
  if (makes_inode(request) || requires { request.new_path; }) {
    transaction.prefetch(keys::detachment_count());
  }
}

std::unexpected<Error> not_promptly() { return fail(EAGAIN, "the request may have to wait"); }

Inode make_root(int64_t now_ns, uint32_t uid, uint32_t gid) {
  Inode root = new_inode(InodeId::root, wire::FileKind::directory, now_ns);
  root.parent = root.tree = InodeId::root;
  root.mode = 0755;
  root.uid = uid;
  root.gid = gid;
  root.layout = wire::Layout(/*seed=*/0, cluster::default_chunk_bytes, ChainTableId::standard,
                             /*table_size=*/0, cluster::default_stripe_width);
  return root;
}

Result<bool> is_formatted(kv::Transaction& transaction) {
  const auto format = SPATE_TRY(
      read_record<wire::NamespaceFormatT>(transaction, keys::format(), "the file system"));
  if (format && format->version > format_with_buckets) {
    return fail(EPROTONOSUPPORT,
                "the file system is in format {}, but this spate reads up to {}; upgrade it",
                format->version, format_with_buckets);
  }
  return format.has_value();
}

}  // namespace

Result<> check_format(kv::Store& store) {
  SPATE_TRY(
      kv::transact(store, [](kv::Transaction& transaction) { return is_formatted(transaction); }));
  return {};
}

Result<> prepare_store(kv::Store& store, WallTime now, uint32_t root_uid, uint32_t root_gid) {
  return kv::run_transaction(store, [&](kv::Transaction& transaction) -> Result<> {
    if (SPATE_TRY(is_formatted(transaction))) return {};
    transaction.set(keys::format(),
                    wire::encode_record(wire::NamespaceFormatT{.version = namespace_format}));
    Inodes inodes(transaction, now);
    const Inode root = make_root(inodes.now_ns(), root_uid, root_gid);
    SPATE_TRY(inodes.save(root));
    Trees trees(inodes);
    trees.save(root.id, {});
    return trees.charge(root.tree, usage_of(root));
  });
}

FileSystem::FileSystem(kv::Store& store, const io::Clock& clock, Truncator& truncator,
                       GetRouting routing)
    : store_(store),
      clock_(clock),
      truncator_(truncator),
      routing_(std::move(routing)),
      ids_(store, clock) {}

template <class Request>
Result<wire::ReplyTo<Request>> FileSystem::run_transaction(const Request& request,
                                                           std::optional<InodeId>& unfinished_cut) {
  using Reply = wire::ReplyTo<Request>;
  const InodeId fresh_id = makes_inode(request) ? SPATE_TRY(ids_.next()) : InodeId::none;
  std::vector<InodeId> spare_ids(spare_ids_for(request));
  for (InodeId& id : spare_ids) id = SPATE_TRY(ids_.next());
  // Taken before the epoch is read, so that the fence of a later epoch outlasts the grant.
  const int64_t grant_expires_s = grant_expiry_s(clock_.wall_time());
  const auto work = [&](kv::Transaction& transaction) {
    Context context{Inodes(transaction, clock_.wall_time()), routing_, fresh_id, grant_expires_s,
                    unfinished_cut};
    context.spare_ids = spare_ids;
    return run_in_scope(context, request);
  };

  if constexpr (requires { request.id; }) {
    if (applies_once(request)) {
      const auto encoded_work = [&](kv::Transaction& transaction) -> Result<Buffer> {
        return wire::encode(SPATE_TRY(work(transaction)));
      };
      const Buffer reply = SPATE_TRY(
          apply_once(store_, request.id, wire::Procedure<Request>::method, encoded_work,
                     [&](kv::Transaction& transaction) { prefetch_for(transaction, request); }));
      return wire::decode<Reply>(reply.span());
    }
  }
  return kv::transact(store_, [&](kv::Transaction& transaction) {
    prefetch_for(transaction, request);
    return work(transaction);
  });
}

// A publish writes all or nothing, whatever its reply, so it can share a transaction with others.
Result<wire::InodeReplyT> FileSystem::run_transaction(const wire::PublishRequestT& request,
                                                      std::optional<InodeId>& unfinished_cut) {
  Result<wire::InodeReplyT> reply;
  SPATE_TRY(publishes_.run(raw(request.inode), [&](kv::Transaction& transaction) -> Result<> {
    if (transaction.is_remote()) transaction.prefetch(keys::tree(InodeId::root));
    unfinished_cut.reset();
    Context context{Inodes(transaction, clock_.wall_time()), routing_, InodeId::none,
                    /*grant_expires_s=*/0, unfinished_cut};
    reply = run_in_scope(context, request);
    if (!reply && reply.error().code == EAGAIN) return fail(reply.error());
    return {};
  }));
  return reply;
}

template <class Request>
Result<wire::ReplyTo<Request>> FileSystem::run_with_cuts(const Request& request) {
  for (int helped = 0;; ++helped) {
    std::optional<InodeId> unfinished_cut;
    Result<wire::ReplyTo<Request>> reply = run_transaction(request, unfinished_cut);
    if (unfinished_cut && helped < max_cuts_helped) {
      SPATE_TRY(truncator_.finish(*unfinished_cut));
      continue;
    }
    if (Inode* file = reply ? truncated(request, *reply) : nullptr; file && file->cutting) {
      SPATE_TRY(truncator_.finish(file->id));
      file->cutting = false;
    }
    return reply;
  }
}

template <class Request>
Result<wire::ReplyTo<Request>> FileSystem::serve(const Request& request) {
  Result<wire::ReplyTo<Request>> reply = run_with_cuts(request);
  if (reply) return reply;
  return fail_request(request, std::move(reply).error());
}

Result<wire::LookupsReplyT> FileSystem::serve(const wire::LookupsRequestT& request) {
  SPATE_TRY(check_lookups(request));
  const int64_t grant_expires_s = grant_expiry_s(clock_.wall_time());
  wire::LookupsReplyT reply;
  while (reply.outcomes.size() < request.lookups.size()) {
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) {
      return answer_lookups(transaction, clock_, routing_, grant_expires_s, request, reply);
    }));
  }
  return reply;
}

Result<wire::LeaseReplyT> FileSystem::renew(kv::Transaction& transaction,
                                            const wire::LeaseRequestT& request) {
  wire::LeaseReplyT reply = SPATE_TRY(renew_lease(transaction, request));
  reply.routing_version = routing_()->version();
  reply.pause_ms = static_cast<uint32_t>(renewal_pause(clients_) / 1ms);
  return reply;
}

Result<wire::LeaseReplyT> FileSystem::serve(const wire::LeaseRequestT& request) {
  return kv::transact(store_,
                      [&](kv::Transaction& transaction) { return renew(transaction, request); });
}

Result<wire::LockReplyT> FileSystem::serve(const wire::LockRequestT& request) {
  if (holds_token(request.caller.get()) && !request.ranges.empty()) {
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) {
      Inodes inodes(transaction, clock_.wall_time());
      return check_open(inodes, *request.caller, request.inode, wire::Right::reach);
    }));
  }
  return serve_lock(store_, request);
}

template <class Request>
Result<Buffer> FileSystem::attempt(kv::Transaction& transaction, const Request& request,
                                   int64_t grant_expires_s) {
  const InodeId fresh_id =
      makes_inode(request) ? SPATE_TRY(ids_.next_if_reserved()) : InodeId::none;
  const auto work = [&](kv::Transaction&) -> Result<Buffer> {
    std::optional<InodeId> unfinished_cut;
    Context context{Inodes(transaction, clock_.wall_time()), routing_, fresh_id, grant_expires_s,
                    unfinished_cut};
    Result<wire::ReplyTo<Request>> reply = run_in_scope(context, request);
    if (!reply) return fail_request(request, std::move(reply).error());
    if (const Inode* file = truncated(request, *reply); file && file->cutting)
      return not_promptly();
    return wire::encode(*reply);
  };
  if constexpr (requires { request.id; }) {
    if (applies_once(request)) {
      return apply_first_time(transaction, request.id, wire::Procedure<Request>::method, work);
    }
  }
  return work(transaction);
}

Result<Buffer> FileSystem::attempt(kv::Transaction& transaction,
                                   const wire::LookupsRequestT& request, int64_t grant_expires_s) {
  SPATE_TRY(check_lookups(request));
  wire::LookupsReplyT reply;
  SPATE_TRY(answer_lookups(transaction, clock_, routing_, grant_expires_s, request, reply));
  if (reply.outcomes.size() < request.lookups.size()) return not_promptly();
  return wire::encode(reply);
}

Result<Buffer> FileSystem::attempt(kv::Transaction& transaction, const wire::LeaseRequestT& request,
                                   int64_t) {
  return wire::encode(SPATE_TRY(renew(transaction, request)));
}

template <class Request>
void FileSystem::commit_promptly(const Buffer& message, Callback<Buffer> done) {
  const int64_t grant_expires_s = grant_expiry_s(clock_.wall_time());
  const std::unique_ptr<kv::PromptTransaction> transaction = store_.begin_prompt();
  if (!transaction) return done(not_promptly());
  const Result<Request> request = wire::decode<Request>(message.span());
  Result<Buffer> reply =
      request ? attempt(*transaction, *request, grant_expires_s) : fail(request.error());
  if (!reply) return done(std::move(reply));

  const bool can_wait = is_routine(*request) && renewal_pause(clients_) > 0s;
  // Every request is safe to repeat, so serve() can sort out any commit that fails.
  transaction->start_commit(
      can_wait ? crowded_renewal_patience : 0s,
      [reply = std::move(reply), done = std::move(done)](const Result<>& committed) mutable {
        done(committed ? std::move(reply) : not_promptly());
      });
}

void FileSystem::serve_promptly(wire::Method method, const Buffer& message, Callback<Buffer> done) {
  const auto serve_among = [&]<class... Requests>() {
    for (const auto& [number, commit] : {std::pair{wire::Procedure<Requests>::method,
                                                   &FileSystem::commit_promptly<Requests>}...}) {
      if (number == method) return (this->*commit)(message, std::move(done));
    }
    done(not_promptly());
  };
  if (message.size() > max_prompt_message_bytes) return done(not_promptly());
  serve_among.
  operator()<wire::LookupsRequestT, wire::LeaseRequestT, wire::OpenRequestT, wire::PublishRequestT,
             wire::GrantRequestT, wire::MakeRequestT, wire::RemoveRequestT, wire::RenameRequestT,
             wire::ChangeRequestT, wire::GetAttributeRequestT>();
}

template Result<wire::InodeReplyT> FileSystem::serve(const wire::StatRequestT&);
template Result<wire::OpenReplyT> FileSystem::serve(const wire::OpenRequestT&);
template Result<wire::OpenReplyT> FileSystem::serve(const wire::GrantRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::MakeRequestT&);
template Result<wire::EmptyT> FileSystem::serve(const wire::RemoveRequestT&);
template Result<wire::EmptyT> FileSystem::serve(const wire::RenameRequestT&);
template Result<wire::ListReplyT> FileSystem::serve(const wire::ListRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::ChangeRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::PublishRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::LinkRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::AllocateRequestT&);
template Result<wire::GetAttributeReplyT> FileSystem::serve(const wire::GetAttributeRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::SetAttributeRequestT&);
template Result<wire::EmptyT> FileSystem::serve(const wire::DetachRequestT&);
template Result<wire::InodeReplyT> FileSystem::serve(const wire::SetLayoutRequestT&);
template Result<wire::EmptyT> FileSystem::serve(const wire::SetQuotaRequestT&);
template Result<wire::UsageReplyT> FileSystem::serve(const wire::UsageRequestT&);
template Result<wire::SealReplyT> FileSystem::serve(const wire::SealRequestT&);
template Result<wire::BucketReplyT> FileSystem::serve(const wire::BucketRequestT&);
template Result<wire::ImportReplyT> FileSystem::serve(const wire::ImportRequestT&);
template Result<wire::ObjectReplyT> FileSystem::serve(const wire::ObjectRequestT&);
template Result<wire::PeersReplyT> FileSystem::serve(const wire::PeersRequestT&);
template Result<wire::TokenReplyT> FileSystem::serve(const wire::TokenRequestT&);
template Result<wire::FindSealReplyT> FileSystem::serve(const wire::FindSealRequestT&);

}  // namespace spate::meta
