#include "meta/file_system.h"

#include <cerrno>

#include "base/text.h"
#include "cluster/stripe.h"
#include "meta/apply_once.h"
#include "meta/keys.h"
#include "meta/leases.h"
#include "meta/locks.h"
#include "meta/naming.h"
#include "meta/procedures.h"

namespace spate::meta {
namespace {

constexpr uint32_t namespace_format = 1;
// A request that keeps meeting other clients' truncations goes back to its own client.
constexpr int max_cuts_helped = 4;

bool makes_inode(const wire::OpenRequestT& request) { return request.create; }
bool makes_inode(const wire::MakeRequestT&) { return true; }
bool makes_inode(const auto&) { return false; }

bool applies_once(const wire::OpenRequestT& request) { return request.create || request.truncate; }
bool applies_once(const auto&) { return true; }

// The file in the reply, if the request set its length.
Inode* truncated(const wire::OpenRequestT& request, wire::OpenReplyT& reply) {
  return request.truncate ? reply.inode.get() : nullptr;
}
Inode* truncated(const wire::ChangeRequestT& request, wire::InodeReplyT& reply) {
  return request.length ? reply.inode.get() : nullptr;
}
Inode* truncated(const auto&, auto&) { return nullptr; }

std::string describe(InodeId at, std::string_view path = {}) {
  if (path.empty()) return fmt::format("inode {}", raw(at));
  return printable(path.substr(0, wire::max_path_bytes));
}

template <class Request>
std::string subject_of(const Request& request) {
  if constexpr (requires { request.new_path; }) {
    return describe(request.at, request.path) + " -> " + describe(request.new_at, request.new_path);
  } else if constexpr (requires { request.path; }) {
    return describe(request.at, request.path);
  } else if constexpr (requires { request.inode; }) {
    return describe(request.inode);
  } else {
    return describe(request.directory);
  }
}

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
  if (format && format->version > namespace_format) {
    return fail(EPROTONOSUPPORT,
                "the file system is in format {}, but this spate reads up to {}; upgrade it",
                format->version, namespace_format);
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
    inodes.save(root);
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
  // Taken before the epoch is read, so that the fence of a later epoch outlasts the grant.
  const int64_t grant_expires_s = grant_expiry_s(clock_.wall_time());
  const auto work = [&](kv::Transaction& transaction) {
    Context context{Inodes(transaction, clock_.wall_time()), routing_, fresh_id, grant_expires_s,
                    unfinished_cut};
    return run(context, request);
  };

  if constexpr (requires { request.id; }) {
    if (applies_once(request)) {
      const auto encoded_work = [&](kv::Transaction& transaction) -> Result<Buffer> {
        return wire::encode(SPATE_TRY(work(transaction)));
      };
      const Buffer reply =
          SPATE_TRY(apply_once(store_, request.id, wire::Procedure<Request>::method, encoded_work));
      return wire::decode<Reply>(reply.span());
    }
  }
  return kv::transact(store_, work);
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
  if (reply.error().code == postponed) reply.error().code = EAGAIN;
  return fail_about(subject_of(request), reply.error());
}

Result<wire::LookupsReplyT> FileSystem::serve(const wire::LookupsRequestT& request) {
  wire::LookupsReplyT reply;
  for (const auto& lookup : request.lookups) {
    wire::LookupOutcomeT& outcome = *reply.outcomes.emplace_back(new wire::LookupOutcomeT);
    Result<wire::OpenReplyT> found;
    if (lookup->open) {
      found = serve(*lookup->open);
    } else if (auto stat = serve(*lookup->stat)) {
      found->inode = std::move(stat->inode);
    } else {
      found = fail(stat.error());
    }
    if (found) {
      outcome.inode = std::move(found->inode);
      outcome.grant = std::move(found->grant);
    } else {
      outcome.failure.reset(
          new wire::FailureT{.code = found.error().code, .message = found.error().message});
    }
  }
  return reply;
}

Result<wire::LeaseReplyT> FileSystem::serve(const wire::LeaseRequestT& request) {
  return kv::transact(
      store_, [&](kv::Transaction& transaction) { return renew_lease(transaction, request); });
}

Result<wire::LockReplyT> FileSystem::serve(const wire::LockRequestT& request) {
  return serve_lock(store_, request);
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

}  // namespace spate::meta
