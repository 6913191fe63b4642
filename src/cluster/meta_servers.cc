#include "cluster/meta_servers.h"

#include <algorithm>
#include <cerrno>

#include "base/random.h"
#include "io/rpc.h"

namespace spate::cluster {
namespace {

// Longer than it takes the manager to find a server down, even if that was the last manager's.
constexpr Duration shun_silent_for = 10s;

}  // namespace

MetaServers::MetaServers(std::vector<std::string> given, std::optional<uint64_t> seed)
    : given_(std::move(given)), seed_(seed), order_(given_) {}

Error MetaServers::on_failure(const std::string& address, Error error, TimePoint now) {
  // Seen from this host, the address that a server advertises may be that of something else.
  const bool is_stranger = error.code == EKEYREJECTED || error.code == EPROTO;
  if (is_stranger && std::ranges::count(given_, address) == 0) error.code = ENOTCONN;
  if (error.code == ETIMEDOUT) shunned_until_[address] = now + shun_silent_for;
  if ((is_stranger || io::is_transient(error)) && address == current()) {
    settle_from(position_ + 1, now);
  }
  return error;
}

void MetaServers::settle_from(size_t position, TimePoint now) {
  std::erase_if(shunned_until_, [now](const auto& entry) { return entry.second <= now; });
  size_t passed = 0;
  while (passed < size() && shunned_until_.contains(order_[(position + passed) % size()])) ++passed;
  position_ = (position + passed) % size();
}

std::vector<std::string> MetaServers::learn(const Routing& routing, TimePoint now) {
  std::vector<wire::MetaRouteT> listed;
  for (const auto& meta : routing.message().metas) listed.push_back(*meta);
  if (seed_) {
    // By rendezvous hashing, so that a server's coming or going moves no other server's clients.
    std::ranges::sort(listed, {}, [this](const wire::MetaRouteT& meta) {
      return mix64(*seed_ ^ std::hash<std::string>()(meta.address));
    });
  }
  if (listed == listed_) return {};

  order_.clear();
  for (const wire::MetaRouteT& meta : listed) order_.push_back(meta.address);
  const auto is_new = [this](const std::string& address) {
    return std::ranges::count(order_, address) == 0;
  };
  std::vector<std::string> gone;
  for (wire::MetaRouteT& meta : std::exchange(listed_, std::move(listed))) {
    if (is_new(meta.address)) gone.push_back(std::move(meta.address));
  }
  for (const std::string& address : given_) {
    if (is_new(address)) order_.push_back(address);
  }
  settle_from(0, now);
  return gone;
}

}  // namespace spate::cluster
