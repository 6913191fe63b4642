#include "server/roll_follower.h"

namespace spate::server {
namespace {

constexpr Duration roll_interval = 1s;
constexpr Duration roll_timeout = 2s;

}  // namespace

RollFollower::RollFollower(io::Scheduler& scheduler, io::Network& network, TokenRoll& roll,
                           std::vector<std::string> meta_addresses)
    : scheduler_(scheduler), network_(network), roll_(roll), servers_(std::move(meta_addresses)) {
  scheduler_.post([this] { keep_asking(); });
}

void RollFollower::keep_asking() {
  catch_up();
  scheduler_.post_after(roll_interval, [this] { keep_asking(); });
}

void RollFollower::catch_up() {
  if (std::exchange(is_asking_, true)) return;
  const std::string address = servers_.current();
  io::call(network_, address, io::Lane::control, wire::RollRequestT{.known = roll_.generation()},
           roll_timeout, [this, address, sent = scheduler_.now()](Result<wire::RollReplyT> reply) {
             is_asking_ = false;
             // Another server may be in better touch with the store, or of a newer release.
             if (!reply || 1ms * reply->valid_ms < wire::roll_lifetime / 2) {
               const bool is_silent = !reply && reply.error().code == ETIMEDOUT;
               servers_.on_failure(address, {is_silent ? ETIMEDOUT : EAGAIN, ""}, scheduler_.now());
             }
             if (reply) roll_.renew(*std::move(reply), sent);
           });
}

}  // namespace spate::server
