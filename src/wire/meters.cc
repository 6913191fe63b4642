#include "wire/meters.h"

#include <algorithm>

namespace spate::wire {
namespace {

constexpr auto methods_by_number = std::to_array<MeteredMethod>({
    {Method::routing, "routing"},
    {Method::heartbeat, "heartbeat"},
    {Method::status, "status"},
    {Method::node, "node"},
    {Method::table, "table"},
    {Method::cache, "cache"},
    {Method::meta_heartbeat, "meta_heartbeat"},
    {Method::roll, "roll"},
    {Method::meters, "meters"},
    {Method::stat, "stat", Work::metadata},
    {Method::open, "open", Work::metadata},
    {Method::grant, "grant", Work::metadata},
    {Method::make, "make", Work::metadata},
    {Method::remove, "remove", Work::metadata},
    {Method::rename, "rename", Work::metadata},
    {Method::list, "list", Work::metadata},
    {Method::change, "change", Work::metadata},
    {Method::publish, "publish", Work::metadata},
    {Method::lease, "lease"},
    {Method::lock, "lock", Work::metadata},
    {Method::link, "link", Work::metadata},
    {Method::allocate, "allocate", Work::metadata},
    {Method::get_attribute, "get_attribute", Work::metadata},
    {Method::set_attribute, "set_attribute", Work::metadata},
    {Method::detach, "detach", Work::metadata},
    {Method::set_layout, "set_layout", Work::metadata},
    {Method::set_quota, "set_quota", Work::metadata},
    {Method::usage, "usage", Work::metadata},
    {Method::lookups, "lookups", Work::metadata},
    {Method::seal, "seal", Work::metadata},
    {Method::find_seal, "find_seal", Work::metadata},
    {Method::bucket, "bucket", Work::metadata},
    {Method::import_objects, "import_objects", Work::metadata},
    {Method::object, "object", Work::metadata},
    {Method::sign, "sign"},
    {Method::peers, "peers"},
    {Method::token, "token"},
    {Method::read, "read", Work::read},
    {Method::write, "write", Work::write},
    {Method::cut, "cut"},
    {Method::update, "update"},
    {Method::version, "version"},
    {Method::inventory, "inventory"},
    {Method::fetch, "fetch"},
    {Method::verify, "verify"},
    {Method::map, "map"},
    {Method::load, "load"},
    {Method::run_policy, "run_policy"},
    {Method::audit, "audit"},
    {Method::links, "links"},
    {Method::names, "names"},
    {Method::inspect, "inspect"},
    {Method::copy, "copy"},
    {Method::cache_get, "cache_get", Work::read},
    {Method::cache_put, "cache_put", Work::write},
    {Method::cache_delete, "cache_delete"},
    {Method::cache_stats, "cache_stats"},
    {Method::peer_hello, "peer_hello"},
    {Method::peer_read, "peer_read"},
    {Method{UINT16_MAX}, "unknown"},
});
static_assert(std::ranges::is_sorted(methods_by_number, {}, &MeteredMethod::method));

}  // namespace

std::span<const MeteredMethod> metered_methods() { return methods_by_number; }

size_t metered_position(Method method) {
  const auto* found =
      std::ranges::lower_bound(methods_by_number, method, {}, &MeteredMethod::method);
  return found->method == method ? found - methods_by_number.begin() : methods_by_number.size() - 1;
}

}  // namespace spate::wire
