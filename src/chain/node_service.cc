#include "chain/node_service.h"

#include <atomic>
#include <map>

namespace spate::chain {
namespace {

// The results of one ReadRequest. Each item's slot is filled by its own disk's thread.
class ReadBatch {
 public:
  ReadBatch(wire::ReadRequestT request, Callback<io::Reply> done)
      : request_(std::move(request)),
        results_(request_.items.size()),
        remaining_(results_.size()),
        done_(std::move(done)) {}

  const wire::ReadItem& item(size_t i) const { return request_.items[i]; }
  const wire::GrantT& grant(size_t i) const { return *request_.grants[item(i).grant()]; }
  size_t size() const { return results_.size(); }

  void complete(size_t i, Result<chunk::ChunkBytes> result) {
    results_[i] = std::move(result);
    if (remaining_.fetch_sub(1, std::memory_order_acq_rel) == 1) done_(make_reply());
  }

 private:
  io::Reply make_reply() {
    wire::ReadReplyT message;
    std::vector<Buffer> segments(results_.size());
    for (uint32_t i = 0; i < results_.size(); ++i) {
      if (Result<chunk::ChunkBytes>& result = results_[i]) {
        segments[i] = std::move(result->data);
        message.checksums.insert(message.checksums.end(), result->checksums.begin(),
                                 result->checksums.end());
      } else {
        wire::ReadFailureT& failure =
            *message.failures.emplace_back(std::make_unique<wire::ReadFailureT>());
        failure.item = i;
        failure.code = result.error().code;
        failure.message = result.error().message;
      }
    }
    return {wire::encode(message), std::move(segments)};
  }

  const wire::ReadRequestT request_;
  std::vector<Result<chunk::ChunkBytes>> results_;
  std::atomic<size_t> remaining_;
  Callback<io::Reply> done_;
};

Result<wire::ReadRequestT> decode_reads(const io::Request& request) {
  wire::ReadRequestT message = SPATE_TRY(wire::decode<wire::ReadRequestT>(request.message.span()));
  if (message.items.empty() || message.items.size() > io::max_segments) {
    return fail(EINVAL, "a batch has {} reads; it may have 1 to {}", message.items.size(),
                io::max_segments);
  }
  uint64_t total_bytes = 0;
  for (const wire::ReadItem& item : message.items) {
    if (item.grant() >= message.grants.size()) return fail(EINVAL, "a read comes without a grant");
    total_bytes += item.length();
  }
  if (total_bytes > request.reply_room_bytes) {
    return fail(EINVAL, "a batch reads {} bytes into room for {}", total_bytes,
                request.reply_room_bytes);
  }
  return message;
}

Callback<> acknowledging(Callback<io::Reply> done) {
  return [done = std::move(done)](Result<> result) mutable {
    if (!result) return done(fail(std::move(result).error()));
    done(io::make_reply<wire::EmptyT>({}));
  };
}

}  // namespace

Result<const NodeService::Disk*> NodeService::find_disk(DiskId id) const {
  const auto found = disks_.find(id);
  if (found == disks_.end()) return fail(EREMCHG, "the node has no disk {:016x}", raw(id));
  return &found->second;
}

template <class Message, class Serve>
void NodeService::on_disk(const io::Request& request, Callback<io::Reply> done, Serve serve) const {
  Result<Message> message = wire::decode<Message>(request.message.span());
  const Result<const Disk*> disk = message ? find_disk(message->disk) : fail(message.error());
  if (!disk) return done(fail(disk.error()));
  (*disk)->dispatch([service = (*disk)->service, message = *std::move(message),
                     done = std::move(done), serve = std::move(serve)]() mutable {
    serve(*service, std::move(message), std::move(done));
  });
}

void NodeService::handle(io::Request request, Callback<io::Reply> done) const {
  switch (request.method) {
    case wire::Method::read:
      return read(request, std::move(done));
    case wire::Method::map:
      return on_disk<wire::MapRequestT>(
          request, std::move(done),
          [](auto& disk, auto message, auto reply) { reply(io::make_reply(disk.map(message))); });
    case wire::Method::write:
      return on_disk<wire::WriteRequestT>(
          request, std::move(done), [data = request.payload](auto& disk, auto message, auto reply) {
            disk.write(std::move(message), data, acknowledging(std::move(reply)));
          });
    case wire::Method::update:
      return on_disk<wire::UpdateRequestT>(
          request, std::move(done), [data = request.payload](auto& disk, auto message, auto reply) {
            disk.update(std::move(message), data, acknowledging(std::move(reply)));
          });
    case wire::Method::cut:
      return on_disk<wire::CutRequestT>(
          request, std::move(done), [](auto& disk, auto message, auto reply) {
            disk.cut(std::move(message), acknowledging(std::move(reply)));
          });
    case wire::Method::version:
      return on_disk<wire::VersionRequestT>(request, std::move(done),
                                            [](auto& disk, auto message, auto reply) {
                                              reply(io::make_reply(disk.version(message)));
                                            });
    case wire::Method::inventory:
      return on_disk<wire::InventoryRequestT>(request, std::move(done),
                                              [](auto& disk, auto message, auto reply) {
                                                reply(io::make_reply(disk.inventory(message)));
                                              });
    case wire::Method::fetch:
      return on_disk<wire::FetchRequestT>(
          request, std::move(done),
          [room = request.reply_room_bytes](auto& disk, auto message, auto reply) {
            disk.fetch(message, room, std::move(reply));
          });
    case wire::Method::verify:
      return on_disk<wire::VerifyRequestT>(
          request, std::move(done), [](auto& disk, auto message, auto reply) {
            disk.verify(message, [reply = std::move(reply)](auto outcome) mutable {
              reply(io::make_reply(outcome));
            });
          });
    default:
      return done(fail(ENOSYS, "this is a storage node, not a meta server: it has no procedure {}",
                       raw(request.method)));
  }
}

void NodeService::read(const io::Request& request, Callback<io::Reply> done) const {
  Result<wire::ReadRequestT> message = decode_reads(request);
  if (!message) return done(fail(message.error()));
  const auto batch = std::make_shared<ReadBatch>(*std::move(message), std::move(done));

  std::map<DiskId, std::vector<size_t>> by_disk;
  for (size_t i = 0; i < batch->size(); ++i) by_disk[batch->item(i).disk()].push_back(i);
  for (auto& [id, items] : by_disk) {
    const Result<const Disk*> disk = find_disk(id);
    if (!disk) {
      for (const size_t i : items) batch->complete(i, fail(disk.error()));
      continue;
    }
    (*disk)->dispatch([service = (*disk)->service, batch, items = std::move(items)] {
      for (const size_t i : items) {
        service->read(batch->item(i), batch->grant(i),
                      [batch, i](Result<chunk::ChunkBytes> result) {
                        batch->complete(i, std::move(result));
                      });
      }
    });
  }
}

}  // namespace spate::chain
