#include "client/sealed_routes.h"

#include "wire/access.h"

namespace spate::client {
namespace {

size_t leading_slashes(std::string_view path) {
  return std::min(path.find_first_not_of('/'), path.size());
}

bool begins_with_names(std::string_view path, std::string_view names) {
  return path.starts_with(names) &&
         (names.empty() || path.size() == names.size() || path[names.size()] == '/');
}

bool have_same_rights(const wire::CallerT& first, const wire::CallerT& second) {
  return (wire::is_privileged(first) && wire::is_privileged(second)) || first == second;
}

}  // namespace

InodeId start_of(const Location& location) {
  return location.path.starts_with('/') ? InodeId::root : location.at;
}

SealedRoutes::Match SealedRoutes::match(const wire::CallerT& caller,
                                        const Location& location) const {
  const size_t slashes = leading_slashes(location.path);
  const std::string_view path = std::string_view(location.path).substr(slashes);
  const InodeId at = start_of(location);
  Match best;
  for (const SealedRoute& route : routes_) {
    // The longest, since a path may leave one tree and enter another.
    const size_t known_bytes = route.prefix.empty() ? 0 : slashes + route.prefix.size();
    if (route.at == at && known_bytes >= best.known_bytes &&
        begins_with_names(path, route.prefix) && have_same_rights(route.caller, caller)) {
      best = {&route, known_bytes};
    }
  }
  return best;
}

bool SealedRoutes::learn(const wire::CallerT& caller, const Location& location,
                         const wire::FindSealReplyT& reply, Duration sent_at, Duration now) {
  const std::string_view path = location.path;
  std::string_view prefix = path.substr(0, reply.prefix_bytes);
  prefix.remove_prefix(leading_slashes(prefix));
  while (prefix.ends_with('/')) prefix.remove_suffix(1);
  if (!begins_with_names(path.substr(leading_slashes(path)), prefix)) return false;
  const SealedRoute* known = match(caller, location).route;
  if (known != nullptr && known->prefix == prefix) return false;

  const bool is_full = routes_.size() == max_routes;
  if (is_full) routes_.erase(routes_.begin());
  routes_.push_back({.caller = caller,
                     .at = start_of(location),
                     .prefix = std::string(prefix),
                     .seal = reply.seal,
                     .entry = reply.entry,
                     .generation = reply.route_generation,
                     .learned_at = now,
                     .confirmed_at = prefix.empty() ? Duration::max() : sent_at});
  return !is_full && !prefix.empty();
}

void SealedRoutes::confirm(uint64_t generation, Duration sent_at) {
  // A renewal may have been overtaken by a route that was learned after it left.
  const auto is_judged = [&](const SealedRoute& route) {
    return route.learned_at <= sent_at && !route.prefix.empty();
  };
  std::erase_if(routes_, [&](const SealedRoute& route) {
    return is_judged(route) && route.generation != generation;
  });
  for (SealedRoute& route : routes_) {
    if (is_judged(route)) route.confirmed_at = sent_at;
  }
}

void SealedRoutes::forget(SealId seal) {
  std::erase_if(routes_, [&](const SealedRoute& route) { return route.seal == seal; });
}

}  // namespace spate::client
