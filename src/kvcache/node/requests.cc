#include "kvcache/node/requests.h"

#include <cerrno>

namespace spate::kvcache {
namespace {

template <class Message>
Callback<Message> encoding(Callback<io::Reply> done) {
  return [done = std::move(done)](const Result<Message>& message) mutable {
    done(io::make_reply(message));
  };
}

}  // namespace

bool Requests::serves(wire::Method method) {
  return method >= wire::Method::cache_get && method <= wire::Method::cache_stats;
}

template <class Message, class Serve>
void Requests::on_disk(const io::Request& request, Callback<io::Reply> done, Serve serve) const {
  Result<Message> message = wire::decode<Message>(request.message.span());
  if (!message) return done(fail(message.error()));
  const wire::CacheTarget target = message->target;
  const auto disk = disks_.find(target.disk());
  if (disk == disks_.end()) {
    return done(fail(EREMCHG, "the node has no disk {:016x}", raw(target.disk())));
  }
  auto on_admitted = [message = *std::move(message), done = std::move(done),
                      serve = std::move(serve)](const Result<Store*>& store) mutable {
    if (!store) return done(fail(store.error()));
    serve(**store, message, std::move(done));
  };
  const bool changes_values =
      request.method == wire::Method::cache_put || request.method == wire::Method::cache_delete;
  disk->second.dispatch([service = disk->second.service, target, changes_values,
                         on_admitted = std::move(on_admitted)]() mutable {
    service->admit(target, changes_values, std::move(on_admitted));
  });
}

void Requests::handle(const io::Request& request, Callback<io::Reply> done) const {
  switch (request.method) {
    case wire::Method::cache_get:
      return on_disk<wire::CacheGetRequestT>(
          request, std::move(done),
          [room = request.reply_room_bytes](Store& store, const auto& message, auto reply) {
            store.get(message, room, std::move(reply));
          });
    case wire::Method::cache_put:
      return on_disk<wire::CachePutRequestT>(
          request, std::move(done),
          [payload = request.payload](Store& store, const auto& message, auto reply) {
            store.put(message, payload, encoding<wire::CachePutReplyT>(std::move(reply)));
          });
    case wire::Method::cache_delete:
      return on_disk<wire::CacheDeleteRequestT>(
          request, std::move(done), [](Store& store, const auto& message, auto reply) {
            store.remove(message, encoding<wire::CacheDeleteReplyT>(std::move(reply)));
          });
    default:
      return on_disk<wire::CacheStatsRequestT>(
          request, std::move(done), [](Store& store, const auto& message, auto reply) {
            reply(io::make_reply<wire::CacheStatsT>(store.stats(message)));
          });
  }
}

}  // namespace spate::kvcache
