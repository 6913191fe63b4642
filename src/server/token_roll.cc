#include "server/token_roll.h"

#include <algorithm>
#include <cerrno>

namespace spate::server {

Result<> TokenRoll::check(const wire::TokenT& token) const {
  if (wire::has_expired(token, clock_.wall_time())) {
    return fail(EKEYEXPIRED, "the token {:016x} has expired", raw(token.id));
  }
  const std::lock_guard lock(mutex_);
  // One that stays newer than the roll was made after the backup that the store is restored from.
  const WallTime made_at{std::chrono::microseconds(token.generation)};
  const bool is_news =
      token.generation > generation_ && clock_.wall_time() < made_at + 2 * wire::roll_lifetime;
  if (is_news || clock_.now() >= valid_until_) {
    return fail(EAGAIN, "the server has not heard lately which tokens are in force");
  }
  if (!std::ranges::binary_search(ids_, raw(token.id))) {
    return fail(EKEYREVOKED, "the token {:016x} has been revoked", raw(token.id));
  }
  return {};
}

uint64_t TokenRoll::generation() const {
  const std::lock_guard lock(mutex_);
  return generation_;
}

void TokenRoll::renew(wire::RollReplyT roll, TimePoint asked_at) {
  const std::lock_guard lock(mutex_);
  // From a meta server that lags. If it goes on until this one lapses, the store was restored.
  if (roll.valid_ms == 0 || (roll.generation < generation_ && clock_.now() < valid_until_)) return;
  if (std::exchange(generation_, roll.generation) != roll.generation) ids_ = std::move(roll.ids);
  valid_until_ = std::max(valid_until_, asked_at + 1ms * roll.valid_ms);
}

Result<io::Reply> TokenRoll::answer(const io::Request& request, Task catch_up) const {
  const uint64_t known = SPATE_TRY(wire::decode<wire::RollRequestT>(request.message.span())).known;
  if (known > generation()) catch_up();
  const TimePoint now = clock_.now();
  const std::lock_guard lock(mutex_);
  return io::make_reply<wire::RollReplyT>(wire::RollReplyT{
      .generation = generation_,
      .ids = known == generation_ ? std::vector<uint64_t>() : ids_,
      .valid_ms = static_cast<uint32_t>((std::max(valid_until_, now) - now) / 1ms)});
}

}  // namespace spate::server
