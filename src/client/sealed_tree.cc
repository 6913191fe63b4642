#include "client/sealed_tree.h"

#include <cerrno>
#include <future>

#include "client/session.h"

namespace spate::client {
namespace {

constexpr Duration grant_renewal_age = wire::grant_lifetime / 2;
constexpr Duration grant_retry_interval = 2min;

// The meta servers can answer instead, so this does not wait out an outage of storage nodes.
Result<Buffer> read_within(const std::shared_ptr<File>& file, Duration patience, uint64_t offset,
                           size_t size) {
  Buffer bytes = Buffer::allocate(size);
  std::promise<Result<size_t>> promise;
  std::future<Result<size_t>> future = promise.get_future();
  file->read(offset, bytes, [promise = std::move(promise)](Result<size_t> count) mutable {
    promise.set_value(std::move(count));
  });
  if (future.wait_for(patience) != std::future_status::ready) {
    return fail(ETIMEDOUT, "no storage node has sent it in {:g} s", to_seconds(patience));
  }
  if (SPATE_TRY(future.get()) != size) return fail(EIO, "it has been cut short");
  return bytes;
}

}  // namespace

SealedTree::SealedTree(Session& session, ManifestMemory& memory, const Settings& settings,
                       const std::shared_ptr<File>& manifest, wire::GrantT grant)
    : session_(session),
      manifest_id_(manifest->id()),
      pages_(SealId{raw(manifest_id_)}, manifest->inode().length,
             std::bind_front(read_within, manifest, settings.patience), memory,
             settings.sharing_folder),
      grant_(std::move(grant)),
      renew_grant_at_(Session::uptime() + grant_renewal_age) {}

wire::GrantT SealedTree::grant_for(const wire::InodeT& file) const {
  const std::lock_guard lock(mutex_);
  wire::GrantT grant = grant_;
  grant.inode = file.id;
  grant.epoch = file.epoch;
  grant.backed = file.backed;
  return grant;
}

void SealedTree::keep_grant_fresh() {
  const Duration now = Session::uptime();
  const std::lock_guard lock(mutex_);
  if (now < renew_grant_at_) return;
  renew_grant_at_ = now + grant_retry_interval;
  wire::GrantRequestT request;
  request.inode = manifest_id_;
  session_.call(request, [weak = weak_from_this(), now](Result<wire::OpenReplyT> reply) {
    const std::shared_ptr<SealedTree> self = weak.lock();
    if (!self || !reply) return;
    const std::lock_guard granted(self->mutex_);
    self->grant_ = std::move(*reply->grant);
    self->renew_grant_at_ = now + grant_renewal_age;
  });
}

}  // namespace spate::client
