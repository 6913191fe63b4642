#include "server/copy_service.h"

#include <algorithm>
#include <cerrno>

#include "wire/store.h"

namespace spate::server {
namespace {

constexpr Duration reconnect_patience = 10s;

static_assert(kv::max_part_bytes < io::max_message_bytes);

bool has_gone(const std::shared_ptr<const io::Peer>& peer) { return peer && peer->is_gone; }

}  // namespace

void CopyService::handle(io::Request request, Callback<io::Reply> done) {
  worker_.post([this, request = std::move(request), done = std::move(done)]() mutable {
    done(has_gone(request.peer) ? fail(ENOTCONN, "the caller has gone") : answer(request));
  });
}

Result<io::Reply> CopyService::answer(const io::Request& call) {
  const auto request = SPATE_TRY(wire::decode<wire::CopyRequestT>(call.message.span()));
  if (request.part == 0 && !copies_.contains(request.copy)) {
    if (copies_.size() == max_copies) {
      copies_.erase(std::ranges::min_element(
          copies_, {}, [](const auto& entry) { return entry.second.used_at; }));
    }
    std::unique_ptr<kv::Copy> copy = SPATE_TRY(store_.begin_copy());
    copies_[request.copy].copy = std::move(copy);
  }
  const auto found = copies_.find(request.copy);
  if (found == copies_.end() || (request.part > 0 && request.snapshot != found->second.snapshot)) {
    return fail(ESTALE, "the meta server that was making the copy has stopped or dropped it");
  }

  OpenCopy& open = found->second;
  open.peer = call.peer;
  open.used_at = std::chrono::steady_clock::now();
  if (request.part == open.parts_given && open.copy) {
    if (const Result<> advanced = advance(open); !advanced) {
      copies_.erase(found);
      // Asking again would not help.
      return fail(io::is_transient(advanced.error()) ? EIO : advanced.error().code, "{}",
                  advanced.error().message);
    }
  } else if (request.part + 1 != open.parts_given) {
    return fail(EINVAL, "part {} of a copy was asked for out of turn", request.part);
  }
  return io::Reply{.message = open.last_reply};
}

Result<> CopyService::advance(OpenCopy& open) {
  wire::CopyReplyT reply;
  reply.snapshot = open.snapshot;
  if (std::optional<wire::MutationsT> part = SPATE_TRY(open.copy->next())) {
    reply.mutations = std::make_unique<wire::MutationsT>(*std::move(part));
  } else {
    open.copy.reset();
  }
  open.last_reply = wire::encode(reply);
  ++open.parts_given;
  return {};
}

void CopyService::drop_idle() {
  const TimePoint now = std::chrono::steady_clock::now();
  std::erase_if(copies_, [now](const auto& entry) {
    const OpenCopy& open = entry.second;
    return now - open.used_at > (has_gone(open.peer) ? reconnect_patience : kv::Copy::max_pause);
  });
}

}  // namespace spate::server
