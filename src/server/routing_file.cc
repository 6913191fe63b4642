#include "server/routing_file.h"

#include <cerrno>

#include "base/files.h"
#include "base/log.h"
#include "io/rpc.h"

namespace spate::server {

cluster::RoutingPtr RoutingFile::load() const {
  const Result<std::string> stored = read_small_file(path_, 2 * io::max_message_bytes);
  Result<wire::RoutingT> routing =
      stored ? wire::decode_record<wire::RoutingT>(*stored, path_) : fail(stored.error());
  if (routing) return std::make_shared<cluster::Routing>(*std::move(routing));
  if (routing.error().code != ENOENT) log::warning("ignored: {}", routing.error().message);
  return nullptr;
}

void RoutingFile::save(cluster::RoutingPtr routing) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(unwritten_, std::move(routing))) writer_.post([this] { write_latest(); });
}

void RoutingFile::write_latest() {
  std::unique_lock lock(mutex_);
  const cluster::RoutingPtr routing = std::exchange(unwritten_, nullptr);
  lock.unlock();
  const Result<> written = replace_file(path_, wire::encode_record(routing->message()));
  if (!written && !has_failed_)
    log::warning("cannot keep the routing: {}", written.error().message);
  has_failed_ = !written;
}

}  // namespace spate::server
