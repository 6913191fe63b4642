#include "client/lock_link.h"

#include "client/file.h"
#include "client/file_state.h"
#include "client/session.h"
#include "client/write_behind.h"

namespace spate::client {

Duration SessionLockLink::uptime() const { return Session::uptime(); }

void SessionLockLink::send(wire::LockRequestT& request, Callback<wire::LockReplyT> done) {
  if (request.test) request.id = {session_.id(), 0};
  if (request.id.client() != ClientId::none) return session_.call(request, std::move(done));
  session_.change(request, std::move(done));
}

void SessionLockLink::flush(InodeId inode, Callback<> done) {
  const std::shared_ptr<File> file = files_.find(inode);
  if (!file) return done({});
  file->state().when_published(file->write_behind().send_all(), std::move(done));
}

Result<> SessionLockLink::revalidate(InodeId inode) {
  const std::shared_ptr<File> file = files_.find(inode);
  return file ? file->revalidate() : Result<>();
}

}  // namespace spate::client
