#include "server/meta_server.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <filesystem>
#include <thread>

#include "base/files.h"
#include "io/server.h"
#include "kv/engines/store_url.h"
#include "kv/restore.h"
#include "meta/file_system.h"
#include "meta/tokens.h"
#include "server/copy_service.h"
#include "server/manager_host.h"
#include "server/meta_gate.h"
#include "server/meta_service.h"
#include "server/token_roll.h"

namespace spate::server {
namespace {

constexpr Duration roll_reading_interval = 1s;

// A key is made before anything is stored, so a store in use has had one. A fresh key in its place
// would lock out every node and client.
Result<io::ClusterKey> load_key(const std::string& key_file, bool is_store_new) {
  if (is_store_new) {
    const std::string parent = std::filesystem::path(key_file).parent_path();
    if (!parent.empty()) SPATE_TRY(make_folders(parent));
    return io::ClusterKey::load_or_create(key_file);
  }
  Result<io::ClusterKey> key = io::ClusterKey::load(key_file);
  if (key || key.error().code != ENOENT) return key;
  return fail(ENOENT,
              "the key file {} is missing, and the store is not a new one; copy the cluster's key "
              "there, or write a new one and give it to every server and client",
              key_file);
}

io::Address advertised(io::Address bound, const std::string& advertise_host) {
  if (!advertise_host.empty()) {
    bound.host = advertise_host;
  } else if (bound.is_wildcard()) {
    bound.host = io::host_name();
  }
  return bound;
}

// These loops also run every request that need not wait.
unsigned request_loop_count() {
  return std::clamp(std::thread::hardware_concurrency() / 2, 1U, 16U);
}

}  // namespace

// Members are destroyed from the last to the first, once the loops have stopped.
struct MetaServer::Parts {
  std::deque<io::EventLoop> request_loops;
  // Accepts, and serves clients' control lanes, so that a storm of file requests costs no lease.
  io::EventLoop control_loop{"spate-control"};
  // Also serves storage nodes' connections, so that no crowd of clients delays a heartbeat.
  io::EventLoop manager_loop{"spate-manager"};
  size_t connections = 0;
  io::Address address;
  TokenRoll roll{control_loop};
  std::unique_ptr<MetaGate> gate;
  std::unique_ptr<io::Server> listener;
  std::unique_ptr<kv::Engine> store;
  std::unique_ptr<ManagerHost> manager;
  std::unique_ptr<CopyService> copies;
  std::unique_ptr<MetaService> service;
  std::unique_ptr<BackgroundJob> roll_job;

  ~Parts() {
    control_loop.stop();
    manager_loop.stop();
    for (io::EventLoop& loop : request_loops) loop.stop();
  }

  io::EventLoop& choose_loop(io::Lane lane) {
    if (lane == io::Lane::control) return control_loop;
    return request_loops[connections++ % request_loops.size()];
  }

  Result<bool> renew_roll() {
    const TimePoint began = control_loop.now();
    wire::RollReplyT stored = SPATE_TRY(meta::read_roll(*store, roll.generation()));
    stored.valid_ms = wire::roll_lifetime / 1ms;
    roll.renew(std::move(stored), began);
    return false;
  }

  void handle(io::Request request, Callback<io::Reply> done) {
    if (request.method == wire::Method::roll) {
      done(roll.answer(request, [this] { roll_job->hurry(); }));
    } else if (request.method == wire::Method::status) {
      service->refresh_counters(
          [this, request = std::move(request), done = std::move(done)]() mutable {
            manager->handle(std::move(request), std::move(done));
          });
    } else if (cluster::Manager::serves(request.method)) {
      manager->handle(std::move(request), std::move(done));
    } else if (request.method == wire::Method::copy) {
      copies->handle(std::move(request), std::move(done));
    } else if (!manager->has_routing() && request.method != wire::Method::lease) {
      done(fail(EAGAIN, "the store was restored, and the manager is waiting for storage nodes"));
    } else {
      service->handle(std::move(request), std::move(done));
    }
  }
};

Result<std::unique_ptr<MetaServer>> MetaServer::start(const MetaOptions& options) {
  auto owner = std::make_unique<Parts>();
  Parts& parts = *owner;
  parts.store = SPATE_TRY(SPATE_TRY(kv::StoreUrl::parse(options.store_url)).open());
  SPATE_TRY(kv::check_not_restoring(*parts.store));
  SPATE_TRY(meta::check_format(*parts.store));
  const io::ClusterKey key =
      SPATE_TRY(load_key(options.key_file, SPATE_TRY(kv::is_empty(*parts.store))))
          .with_tls(options.requires_tls);
  SPATE_TRY(key.check_is_own("a meta server"));
  parts.listener = SPATE_TRY(
      io::Server::listen(parts.control_loop, key,
                         {.listen = options.listen,
                          .heartbeat_loop = &parts.manager_loop,
                          .check_token = std::bind_front(&TokenRoll::check, &parts.roll)}));
  parts.address = advertised(parts.listener->address(), options.advertise_host);

  const cluster::Manager::Options manager_options{
      .replicas = options.replicas,
      .min_replicas = options.min_replicas,
      .membership = {.expected_nodes = options.expected_nodes,
                     .address = parts.address.text(),
                     .pid = static_cast<uint32_t>(getpid()),
                     .replace_after = options.replace_after},
      .counters = [&parts] { return parts.service->counters(); },
      .dashboard_url = options.dashboard_url,
      .requires_tls = options.requires_tls};
  parts.manager =
      std::make_unique<ManagerHost>(parts.manager_loop, *parts.store, key, manager_options);
  parts.copies = std::make_unique<CopyService>(*parts.store);
  parts.service = SPATE_TRY(
      MetaService::start(*parts.store, key, std::bind_front(&ManagerHost::routing, &*parts.manager),
                         std::bind_front(&ManagerHost::is_manager, &*parts.manager)));
  SPATE_TRY(parts.manager->join());
  parts.roll_job = std::make_unique<BackgroundJob>("reading the tokens", roll_reading_interval,
                                                   std::bind_front(&Parts::renew_roll, &parts));
  parts.roll_job->hurry();
  parts.gate =
      std::make_unique<MetaGate>(key, std::bind_front(&ManagerHost::routing, &*parts.manager),
                                 std::bind_front(&Parts::handle, &parts));

  while (parts.request_loops.size() < request_loop_count()) {
    parts.request_loops.emplace_back("spate-meta-io");
  }
  parts.listener->serve(
      [&parts](io::Lane lane) -> io::EventLoop& { return parts.choose_loop(lane); },
      std::bind_front(&MetaGate::handle, &*parts.gate));
  return std::make_unique<MetaServer>(std::move(owner));
}

MetaServer::MetaServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
MetaServer::~MetaServer() = default;

const io::Address& MetaServer::address() const { return parts_->address; }

io::Address MetaServer::own_address() const {
  io::Address bound = parts_->listener->address();
  if (bound.is_wildcard()) bound.host = bound.host.contains(':') ? "::1" : "127.0.0.1";
  return bound;
}

const io::ClusterKey& MetaServer::key() const { return parts_->gate->key(); }
wire::MetersReplyT MetaServer::meters() const { return parts_->listener->meters().read(false); }
std::vector<wire::CounterT> MetaServer::counters() const { return parts_->service->counters(); }

}  // namespace spate::server
