#include "kv/store.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <thread>

#include "base/random.h"

namespace spate::kv {
namespace {

static_assert(std::endian::native == std::endian::little, "counters are written as they lie");

constexpr Duration retry_period = 8s;
constexpr Duration first_backoff = 100us;
constexpr Duration max_backoff = 20ms;

Result<> attempt(Store& store, const std::function<Result<>(Transaction&)>& body) {
  const std::unique_ptr<Transaction> transaction = SPATE_TRY(store.begin());
  SPATE_TRY(body(*transaction));
  return transaction->commit();
}

}  // namespace

KeyRange KeyRange::with_prefix(std::string_view prefix) {
  const size_t last = prefix.find_last_not_of('\xff');
  if (last == std::string_view::npos) {
    return {std::string(prefix), std::string(max_key_bytes + 1, '\xff')};
  }
  std::string end(prefix.substr(0, last + 1));
  end.back() = static_cast<char>(static_cast<unsigned char>(end.back()) + 1);
  return {std::string(prefix), std::move(end)};
}

std::string encode_counter(uint64_t value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

Result<uint64_t> decode_counter(std::string_view value) {
  uint64_t counter = 0;
  if (value.size() != sizeof counter) {
    return fail(EBADMSG, "a stored counter has {} bytes, not {}", value.size(), sizeof counter);
  }
  std::memcpy(&counter, value.data(), sizeof counter);
  return counter;
}

Result<> run_transaction(Store& store, const std::function<Result<>(Transaction&)>& body) {
  const TimePoint deadline = std::chrono::steady_clock::now() + retry_period;
  for (Duration backoff{};; backoff = std::clamp(2 * backoff, first_backoff, max_backoff)) {
    Result<> outcome = attempt(store, body);
    if (outcome || (outcome.error().code != EAGAIN && outcome.error().code != EINPROGRESS)) {
      return outcome;
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      return fail(EAGAIN, "the store is busy or out of reach: {}", outcome.error().message);
    }
    store.count_retry();
    // A random pause keeps rivals from meeting again.
    if (backoff > 0s) std::this_thread::sleep_for(Duration(unique_id() % backoff.count()));
  }
}

}  // namespace spate::kv
