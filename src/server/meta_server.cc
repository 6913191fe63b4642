#include "server/meta_server.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <climits>
#include <deque>
#include <filesystem>
#include <thread>

#include "base/files.h"
#include "cluster/manager.h"
#include "io/tcp_server.h"
#include "kv/rocksdb/embedded_store.h"
#include "meta/file_system.h"
#include "server/meta_service.h"

namespace spate::server {
namespace {

// A key is made before its store, so a store that exists has had one. A fresh key in its place
// would lock out every node and client.
Result<io::ClusterKey> load_key(const std::string& key_file, const std::string& folder) {
  if (SPATE_TRY(is_vacant_folder(folder))) {
    const std::string parent = std::filesystem::path(key_file).parent_path();
    if (!parent.empty()) SPATE_TRY(make_folders(parent));
    return io::ClusterKey::load_or_create(key_file);
  }
  Result<io::ClusterKey> key = io::ClusterKey::load(key_file);
  if (key || key.error().code != ENOENT) return key;
  return fail(ENOENT,
              "the key file {} is missing, and {} is not a new store; restore the key, or write "
              "a new one there and give it to every node and client",
              key_file, folder);
}

Result<io::Address> advertised(io::Address bound, const std::string& advertise_host) {
  if (!advertise_host.empty()) {
    bound.host = advertise_host;
  } else if (bound.is_wildcard()) {
    std::array<char, HOST_NAME_MAX + 1> name{};
    if (gethostname(name.data(), name.size()) != 0) return fail_system(errno, "the host's name");
    bound.host = name.data();
  }
  return bound;
}

// These loops also run every request that need not wait.
unsigned request_loop_count() {
  return std::clamp(std::thread::hardware_concurrency() / 2, 1U, 16U);
}

}  // namespace

Result<std::string> store_folder(std::string_view url) {
  const auto in_scheme = [](unsigned char c) { return std::isalnum(c) != 0 || c == '+'; };
  const std::string_view scheme(url.begin(), std::ranges::find_if_not(url, in_scheme));
  std::string_view folder = url;
  if (url.substr(scheme.size()).starts_with(':')) {
    if (scheme != "rocksdb") {
      return fail(EPROTONOSUPPORT,
                  "a '{}:' store is not supported by this release; use rocksdb:DIR", scheme);
    }
    folder.remove_prefix(scheme.size() + 1);
    if (folder.starts_with("//")) folder.remove_prefix(2);
  }
  if (folder.empty()) return fail(EINVAL, "the store's URL names no folder; use rocksdb:DIR");
  return std::string(folder);
}

// Members are destroyed from the last to the first, once the loops have stopped.
struct MetaServer::Parts {
  std::deque<io::EventLoop> request_loops;
  // Accepts, and serves clients' control lanes, so that a storm of file requests costs no lease.
  io::EventLoop control_loop{"spate-control"};
  // Also serves storage nodes' connections, so that no crowd of clients delays a heartbeat.
  io::EventLoop manager_loop{"spate-manager"};
  size_t connections = 0;
  io::Address address;
  std::unique_ptr<io::TcpServer> listener;
  std::unique_ptr<kv::Store> store;
  std::unique_ptr<cluster::Manager> manager;
  std::unique_ptr<MetaService> service;

  ~Parts() {
    control_loop.stop();
    manager_loop.stop();
    for (io::EventLoop& loop : request_loops) loop.stop();
  }

  io::EventLoop& choose_loop(io::Lane lane) {
    if (lane == io::Lane::control) return control_loop;
    return request_loops[connections++ % request_loops.size()];
  }

  void handle(io::Request request, Callback<io::Reply> done) const {
    if (cluster::Manager::serves(request.method)) {
      manager->handle(std::move(request), std::move(done));
    } else {
      service->handle(std::move(request), std::move(done));
    }
  }
};

Result<std::unique_ptr<MetaServer>> MetaServer::start(const MetaOptions& options) {
  const std::string folder = SPATE_TRY(store_folder(options.store_url));
  const io::ClusterKey key = SPATE_TRY(load_key(options.key_file, folder));

  auto owner = std::make_unique<Parts>();
  Parts& parts = *owner;
  parts.listener = SPATE_TRY(io::TcpServer::listen(
      parts.control_loop, key, {.listen = options.listen, .heartbeat_loop = &parts.manager_loop}));
  parts.address = SPATE_TRY(advertised(parts.listener->address(), options.advertise_host));
  parts.store = SPATE_TRY(kv::open_embedded_store(folder));
  // Before the manager starts, since that writes to the store.
  SPATE_TRY(meta::check_format(*parts.store));

  const cluster::Manager::Options manager_options{
      .replicas = options.replicas,
      .min_replicas = options.min_replicas,
      .membership = {.expected_nodes = options.expected_nodes,
                     .address = parts.address.text(),
                     .pid = static_cast<uint32_t>(getpid()),
                     .replace_after = options.replace_after},
      .counters = [&parts] { return parts.service->counters(); }};
  parts.manager =
      SPATE_TRY(cluster::Manager::start(parts.manager_loop, *parts.store, manager_options));
  const auto routing = [&manager = *parts.manager] { return manager.routing(); };
  parts.service = SPATE_TRY(MetaService::start(*parts.store, key, routing));

  while (parts.request_loops.size() < request_loop_count()) {
    parts.request_loops.emplace_back("spate-meta-io");
  }
  parts.listener->serve(
      [&parts](io::Lane lane) -> io::EventLoop& { return parts.choose_loop(lane); },
      std::bind_front(&Parts::handle, &parts));
  return std::make_unique<MetaServer>(std::move(owner));
}

MetaServer::MetaServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
MetaServer::~MetaServer() = default;

const io::Address& MetaServer::address() const { return parts_->address; }

}  // namespace spate::server
