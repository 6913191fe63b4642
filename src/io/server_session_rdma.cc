// How a session takes up RDMA, and moves bulk to and from the memory that its peer offers.
#include "base/log.h"
#include "io/server_session.h"

namespace spate::io {

void ServerSession::let_in(rdma::Knock knock, rdma::Ticket ticket, rdma::Queues& queues) {
  loop().post([this, self = self(), knock = std::move(knock), ticket = std::move(ticket),
               &queues]() mutable {
    if (!is_open() || !may_hand_over_) return;
    auto link = knock.accept(queues, ticket);
    if (!link) return log::warning("refused an RDMA connection: {}", link.error().message);
    accepted_ = *std::move(link);
    pool_ = knock.pool;
  });
}

Result<> ServerSession::take_handover() {
  if (!accepted_ || is_sending()) return fail(EPROTO, "a handover came with no RDMA connection");
  hand_over(std::move(accepted_));
  // No reply could reach the peer, so what it has sent is not worth reading.
  rdma_link()->when_broken(
      [self = self()] { self->close({ENOTCONN, "the RDMA connection broke"}); });
  is_rdma_ = true;
  --traffic_.tcp_connections;
  ++traffic_.rdma_connections;
  return {};
}

void ServerSession::on_abandoned() {
  accepted_.reset();
  arrivals_.clear();
}

Result<> ServerSession::take_offer(const Buffer& message) {
  wire::MemoryOfferT offer = SPATE_TRY(wire::decode<wire::MemoryOfferT>(message.span()));
  offered_ = {header().call_id, message.size(),
              std::make_shared<wire::MemoryOfferT>(std::move(offer))};
  return {};
}

Result<> ServerSession::check_offer() const {
  if (!offered_.offer) return {};
  if (offered_.call_id != header().call_id) {
    return fail(EPROTO, "malformed message: the memory offered is for another request");
  }
  return rdma::check_offer(*offered_.offer, header().payload_bytes, header().reply_room_bytes);
}

void ServerSession::queue_arrival(Arrival arrival) {
  Arrival& queued = arrivals_.emplace_back(std::move(arrival));
  const wire::MemoryOfferT* offer = queued.duty.offer.get();
  if (offer == nullptr || offer->payload.empty()) return serve_arrivals();
  queued.is_whole = false;
  queued.request.payload = Buffer::allocate_pages(header().payload_bytes);
  auto reads = pool_->plan_pull(*offer, queued.request.payload);
  if (!reads) return close(reads.error());
  transfer(*std::move(reads), traffic_.rdma_read_bytes, offer->zero_copy, [this, &queued] {
    queued.is_whole = true;
    serve_arrivals();
  });
}

// A handler that answers at once may let the next request in, and so come back here.
void ServerSession::serve_arrivals() {
  while (!arrivals_.empty() && arrivals_.front().is_whole) {
    Arrival next = std::move(arrivals_.front());
    arrivals_.pop_front();
    serve(std::move(next));
  }
}

// False if the segments are to follow the reply instead.
bool ServerSession::push(const Duty& duty, const Reply& reply, size_t cost_bytes) {
  if (total_size(reply.segments) == 0) return false;
  const std::vector<uint32_t>& room = duty.offer->landing_bytes;
  for (size_t i = 0; i < reply.segments.size(); ++i) {
    if (i < room.size() && reply.segments[i].size() <= room[i]) continue;
    send_answer(failure_frame(duty.call_id, overlong_reply()), duty.call_id, cost_bytes);
    return true;
  }
  auto writes = pool_->plan_push(*duty.offer, reply.segments);
  if (!writes) return false;
  transfer(*std::move(writes), traffic_.rdma_write_bytes, duty.offer->zero_copy,
           [this, id = duty.call_id, cost_bytes,
            frame = *reply_frame(duty.call_id, reply, FrameKind::placed_reply)]() mutable {
             send_answer(std::move(frame), id, cost_bytes);
           });
  return true;
}

// `then` runs only if the session is still open.
void ServerSession::transfer(std::vector<rdma::Operation> operations,
                             std::atomic<uint64_t>& counter, bool is_zero_copy, Task then) {
  size_t bytes = 0;
  for (const rdma::Operation& operation : operations) bytes += operation.local.size();
  rdma_link()->transfer(std::move(operations), [this, self = self(), &counter, bytes, is_zero_copy,
                                                then = std::move(then)](Result<> moved) mutable {
    if (!moved) return close(moved.error());
    if (!is_open()) return;
    counter += bytes;
    if (is_zero_copy) traffic_.rdma_zero_copy_bytes += bytes;
    then();
  });
  watch_for_stall();
}

}  // namespace spate::io
