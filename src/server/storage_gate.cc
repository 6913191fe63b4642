#include "server/storage_gate.h"

#include "server/capabilities.h"
#include "server/token_rights.h"
#include "wire/bucket.h"
#include "wire/kvcache.h"
#include "wire/storage.h"

namespace spate::server {
namespace {

std::unexpected<Error> refuse_inode(InodeId inode) {
  return fail(EACCES, "no meta server has granted inode {} to this token", raw(inode));
}

class StorageGate {
 public:
  StorageGate(const io::ClusterKey& key, const cluster::Routing& routing,
              const io::Request& request)
      : token_(*request.token()),
        capabilities_(key, token_.id),
        routing_(routing),
        request_(request) {}

  Result<> check() const {
    switch (request_.method) {
      case wire::Method::read:
        return check_reads(SPATE_TRY(decode<wire::ReadRequestT>()));
      case wire::Method::write:
        SPATE_TRY(check_may_change(token_));
        return check_write(SPATE_TRY(decode<wire::WriteRequestT>()));
      case wire::Method::map:
        return check_map(*SPATE_TRY(decode<wire::MapRequestT>()).grant);
      case wire::Method::verify:
        return check_verify(SPATE_TRY(decode<wire::VerifyRequestT>()));
      case wire::Method::load:
        return check_load(SPATE_TRY(decode<wire::LoadRequestT>()));
      case wire::Method::cache_get:
        return check_cache<wire::CacheGetRequestT>();
      case wire::Method::cache_stats:
        return check_cache<wire::CacheStatsRequestT>();
      case wire::Method::cache_put:
        SPATE_TRY(check_may_change(token_));
        return check_cache<wire::CachePutRequestT>();
      case wire::Method::cache_delete:
        SPATE_TRY(check_may_change(token_));
        return check_cache<wire::CacheDeleteRequestT>();
      default:
        return refuse_token(request_.method);
    }
  }

 private:
  template <class Message>
  Result<Message> decode() const {
    return wire::decode<Message>(request_.message.span());
  }

  Result<> check_signed(const wire::GrantT& grant) const {
    if (!capabilities_.is_signed(grant)) return refuse_inode(grant.inode);
    return {};
  }

  Result<> check_reads(const wire::ReadRequestT& request) const {
    if (request.grants.size() > io::max_segments) {
      return fail(EINVAL, "a batch may have {} grants", io::max_segments);
    }
    for (const auto& grant : request.grants) {
      SPATE_TRY(check_signed(*grant));
      // The client may have the file open to read too, and then gets a better grant.
      if (grant->write_only) return fail(ESTALE, "the grant is only for writing");
    }
    return {};
  }

  Result<> check_write(const wire::WriteRequestT& request) const {
    SPATE_TRY(check_signed(*request.grant));
    if (std::ranges::count(request.grant->write_chains, request.chain) > 0) return {};
    return fail(EBADF, "the grant is not for writing to chain {}", raw(request.chain));
  }

  // Punching a hole takes a map, so this is for writers too.
  Result<> check_map(const wire::GrantT& grant) const {
    if (grant.write_only && grant.write_reach == 0) return refuse_inode(grant.inode);
    return check_signed(grant);
  }

  Result<> check_verify(const wire::VerifyRequestT& request) const {
    const InodeId inode = request.key.inode();
    if (!request.grant || request.grant->inode != inode) return refuse_inode(inode);
    return check_signed(*request.grant);
  }

  Result<> check_load(const wire::LoadRequestT& request) const {
    const auto pass = std::ranges::find(request.passes, request.inode, &wire::Pass::inode);
    if (pass == request.passes.end() || !capabilities_.is_signed(*pass)) {
      return refuse_inode(request.inode);
    }
    return {};
  }

  template <class Message>
  Result<> check_cache() const {
    const wire::CacheT* cache = routing_.cache(SPATE_TRY(decode<Message>()).target.cache());
    if (cache == nullptr) return fail(EREMCHG, "the node knows no such cache");
    return check_has_cache(token_, cache->name);
  }

  const wire::TokenT& token_;
  const Capabilities capabilities_;
  const cluster::Routing& routing_;
  const io::Request& request_;
};

}  // namespace

Result<> check_token_request(const io::ClusterKey& key, const cluster::Routing& routing,
                             const io::Request& request) {
  return StorageGate(key, routing, request).check();
}

}  // namespace spate::server
