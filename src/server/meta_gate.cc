#include "server/meta_gate.h"

#include "meta/lookups.h"
#include "meta/scope.h"
#include "server/capabilities.h"
#include "server/token_rights.h"

namespace spate::server {
namespace {

struct Holder {
  const wire::TokenT& token;
  Capabilities capabilities;
  const std::function<cluster::RoutingPtr()>& routing;
};

template <class Request, class... Others>
constexpr bool is_one_of = (std::is_same_v<Request, Others> || ...);

// Each of these refuses or trims what the token has no right to. A request counts as a change
// unless it is known not to be one.
template <class Request>
Result<> limit_request(const Holder& holder, Request&) {
  constexpr bool only_looks =
      is_one_of<Request, wire::StatRequestT, wire::ListRequestT, wire::GetAttributeRequestT,
                wire::UsageRequestT, wire::LockRequestT, wire::RoutingRequestT,
                wire::StatusRequestT>;
  return only_looks ? Result<>() : check_may_change(holder.token);
}

Result<> limit_request(const Holder& holder, wire::OpenRequestT& request) {
  const bool changes = request.write || request.create || request.truncate;
  return changes ? check_may_change(holder.token) : Result<>();
}

Result<> limit_request(const Holder& holder, wire::GrantRequestT& request) {
  return request.write_reach > 0 ? check_may_change(holder.token) : Result<>();
}

// An ftruncate() is not undone by a chmod since the open.
Result<> limit_request(const Holder& holder, wire::ChangeRequestT& request) {
  const bool only_truncates = request.length && request.path.empty() && !request.mode &&
                              !request.uid && !request.gid && !request.atime_ns &&
                              !request.mtime_ns;
  request.caller->checked =
      only_truncates && meta::has_pass(*request.caller, request.at, wire::Right::write);
  return check_may_change(holder.token);
}

// Every mount believes a manifest, so a token holder must not write one.
Result<> limit_request(const Holder&, wire::SealRequestT& request) {
  if (request.action == wire::SealAction::show) return {};
  return refuse_token(wire::Method::seal);
}

// These two are a recall, which comes before a write.
Result<> limit_request(const Holder& holder, wire::ObjectRequestT& request) {
  if (request.action != wire::ObjectAction::pin && request.action != wire::ObjectAction::unpin) {
    return refuse_token(wire::Method::object);
  }
  return check_may_change(holder.token);
}

Result<> limit_request(const Holder& holder, wire::LeaseRequestT& request) {
  request.client = holder.capabilities.own_id(request.client);
  request.seals.clear();
  return {};
}

Result<> limit_request(const Holder& holder, wire::CacheRequestT& request) {
  if (request.drop != CacheId::none) {
    const cluster::RoutingPtr routing = holder.routing();
    const wire::CacheT* cache = routing->cache(request.drop);
    if (cache == nullptr) return fail(ENOENT, "there is no such cache");
    SPATE_TRY(check_has_cache(holder.token, cache->name));
    return check_may_change(holder.token);
  }
  // Readers run the same program as writers, and so give the same settings.
  if (holder.token.read_only) request = {.name = request.name};
  return check_has_cache(holder.token, request.name);
}

Result<> replace_caller(const Holder& holder, std::unique_ptr<wire::CallerT>& caller) {
  constexpr size_t max_passes = raw(wire::Right::MAX) + 1;
  std::vector<wire::Pass> passes = caller ? std::move(caller->passes) : std::vector<wire::Pass>();
  if (passes.size() > max_passes) return fail(EINVAL, "a request may show {} passes", max_passes);
  std::erase_if(passes, [&](const auto& pass) { return !holder.capabilities.is_signed(pass); });
  const wire::TokenT& token = holder.token;
  // No token is made without one, and a caller without one would be bound by nothing.
  if (token.top == InodeId::none) return fail(EACCES, "the token covers no directory");
  caller = std::make_unique<wire::CallerT>(wire::CallerT{.uid = token.uid,
                                                         .gid = token.gid,
                                                         .groups = token.groups,
                                                         .passes = std::move(passes),
                                                         .top = token.top});
  return {};
}

template <class Request>
Result<> rewrite(const Holder& holder, Request& request) {
  if constexpr (requires { request.caller; }) SPATE_TRY(replace_caller(holder, request.caller));
  if constexpr (requires { request.id; }) {
    request.id.mutate_client(holder.capabilities.own_id(request.id.client()));
  }
  return limit_request(holder, request);
}

void endorse(const Capabilities& capabilities, wire::InodeT& inode, wire::GrantT* grant) {
  const auto add_pass = [&](wire::Right right) {
    inode.passes.push_back(capabilities.pass(inode.id, right));
  };
  if (grant != nullptr) {
    capabilities.sign(*grant);
    if (!grant->write_only) add_pass(wire::Right::read);
    if (grant->write_reach > 0) add_pass(wire::Right::write);
  }
  // The directory that such a file knows, if any, may not be the one that it was found in.
  const bool may_be_astray = inode.links != 1 || inode.parent == InodeId::none;
  if (inode.passes.empty() && !meta::is_directory(inode) && may_be_astray) {
    add_pass(wire::Right::reach);
  }
}

}  // namespace

template <class Request>
void MetaGate::admit(io::Request request, Callback<io::Reply> done) const {
  using Reply = wire::ReplyTo<Request>;
  const Holder holder{*request.token(), {key_, request.token()->id}, routing_};
  Result<Request> message = wire::decode<Request>(request.message.span());
  if (!message) return done(fail(message.error()));
  Result<> allowed;
  // Before each part is given the token's groups.
  if constexpr (std::is_same_v<Request, wire::LookupsRequestT>) {
    allowed = meta::check_lookups(*message);
  }
  wire::for_each_part(*message, [&](auto& part) {
    if (allowed) allowed = rewrite(holder, part);
  });
  if (!allowed) return done(fail(allowed.error()));
  request.message = wire::encode(*message);

  if constexpr (is_one_of<Reply, wire::InodeReplyT, wire::OpenReplyT, wire::LookupsReplyT,
                          wire::ListReplyT, wire::ObjectReplyT>) {
    done = io::decoding<Reply>([capabilities = holder.capabilities,
                                done = std::move(done)](Result<Reply> reply) mutable {
      if (reply) wire::for_each_inode(*reply, std::bind_front(endorse, capabilities));
      if constexpr (std::is_same_v<Reply, wire::ObjectReplyT>) {
        // Only a writer gets this far. It may be unable to read, and has yet to load the file.
        if (reply) {
          reply->inode->passes.push_back(capabilities.pass(reply->inode->id, wire::Right::write));
        }
      }
      done(io::make_reply(reply));
    });
  }
  next_(std::move(request), std::move(done));
}

void MetaGate::handle(io::Request request, Callback<io::Reply> done) const {
  if (request.token() == nullptr) return next_(std::move(request), std::move(done));
  const auto admit_among = [&]<class... Requests>() {
    for (const auto& [method, admit] :
         {std::pair{wire::Procedure<Requests>::method, &MetaGate::admit<Requests>}...}) {
      if (method == request.method) return (this->*admit)(std::move(request), std::move(done));
    }
    done(refuse_token(request.method));
  };
  admit_among.
  operator()<wire::LookupsRequestT, wire::LeaseRequestT, wire::OpenRequestT, wire::PublishRequestT,
             wire::GrantRequestT, wire::StatRequestT, wire::ListRequestT, wire::MakeRequestT,
             wire::RemoveRequestT, wire::RenameRequestT, wire::ChangeRequestT, wire::LinkRequestT,
             wire::AllocateRequestT, wire::GetAttributeRequestT, wire::SetAttributeRequestT,
             wire::DetachRequestT, wire::SetLayoutRequestT, wire::UsageRequestT, wire::LockRequestT,
             wire::SealRequestT, wire::ObjectRequestT, wire::RoutingRequestT, wire::StatusRequestT,
             wire::TableRequestT, wire::CacheRequestT>();
}

}  // namespace spate::server
