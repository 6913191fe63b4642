#include "client/retry.h"

#include <cerrno>

namespace spate::client {

Duration Retry::attempt_timeout(TimePoint now, Duration first) const {
  constexpr Duration shortest = 200ms;
  return std::max(shortest, std::min(first * (1 + std::min(pauses_, 7U)), deadline_ - now));
}

Result<Duration> Retry::pause_after(const Error& failure, TimePoint now, Random& random) {
  constexpr Duration first_pause = 4ms;
  constexpr unsigned max_doublings = 7;
  if (now >= deadline_) {
    return fail(EIO, "gave up after {:g} s: {}", to_seconds(patience_), failure.message);
  }
  const Duration half = first_pause / 2 * (1 << std::min(pauses_++, max_doublings));
  return std::min(half + Duration(random.below(half.count())), deadline_ - now);
}

Error for_application(Error error) {
  for (const int code : {EBADMSG, EKEYREJECTED, EMSGSIZE, ENOSYS, EPROTO, EPROTONOSUPPORT}) {
    if (error.code == code) error.code = EIO;
  }
  return error;
}

}  // namespace spate::client
