#include "server/storage_server.h"

#include <unistd.h>

#include <filesystem>
#include <mutex>

#include "base/log.h"
#include "base/thread_pool.h"
#include "chain/node_agent.h"
#include "chain/node_service.h"
#include "io/network.h"
#include "io/server.h"
#include "kvcache/node/requests.h"
#include "server/bucket_agent.h"
#include "server/local_cache.h"
#include "server/local_disk.h"
#include "server/node_transport.h"
#include "server/roll_follower.h"
#include "server/routing_file.h"
#include "server/storage_gate.h"

namespace spate::server {
namespace {

constexpr Duration report_interval = 200ms;
// A disk whose thread stands still this long is reported as failed.
constexpr Duration stuck_thread_timeout = 10s;

// One disk and the thread that owns it.
class DiskThread {
 public:
  Result<> open(const io::ClusterKey& key, const std::string& folder, const StorageOptions& options,
                NodeTransport& transport) {
    path_ = std::filesystem::absolute(folder).lexically_normal();
    disk_ = SPATE_TRY(LocalDisk::open(
        loop_, {folder, options.capacity_bytes, options.use_io_uring, &cache_->service()}));
    routing_file_ = std::make_unique<RoutingFile>(path_);
    network_ = transport.make_network(loop_, key);
    return loop_.run([&]() -> Result<> {
      service_ = std::make_unique<chain::DiskService>(disk_->id(), disk_->store(), loop_, *network_,
                                                      SPATE_TRY(disk_->store().pending_keys()),
                                                      options.background);
      start_cache(options);
      keep_reporting();
      return {};
    });
  }

  // Releases everything but the loop, which must have stopped.
  void close() {
    cleaner_.reset();
    routing_file_.reset();
    cache_.reset();
    service_.reset();
    network_.reset();
    disk_.reset();
  }

  io::EventLoop& loop() { return loop_; }
  DiskId id() const { return disk_->id(); }
  cluster::RoutingPtr remembered() const { return routing_file_->load(); }

  chain::NodeService::Disk for_requests() {
    return {service_.get(), std::bind_front(&io::EventLoop::dispatch, &loop_)};
  }

  kvcache::Requests::Disk for_cache_requests() {
    return {&cache_->service(), std::bind_front(&io::EventLoop::dispatch, &loop_)};
  }

  chain::NodeAgent::Disk for_agent() {
    return {.status = std::bind_front(&DiskThread::status, this),
            .join = std::bind_front(&LocalDisk::join, disk_.get()),
            .renew = std::bind_front(&DiskThread::renew, this)};
  }

 private:
  void start_cache(const StorageOptions& options) {
    kvcache::Store::Options store{
        .disk = disk_->id(),
        .memory_bytes = options.cache_memory_bytes,
        .capacity_bytes = options.capacity_bytes,
        .file_bytes = [this] { return disk_->store().usage().used_bytes; }};
    cache_->start({path_, options.use_io_uring, std::move(store)});
  }

  // A recent copy, so that a busy disk cannot hold up a heartbeat.
  chain::DiskStatus status() const {
    const std::lock_guard lock(mutex_);
    chain::DiskStatus status = status_;
    status.report.cluster = disk_->cluster();
    status.report.path = path_;
    if (loop_.now() - reported_at_ > stuck_thread_timeout)
      status.report.fault = "it does not answer";
    return status;
  }

  void renew(cluster::RoutingPtr routing, TimePoint lease_end) {
    if (std::exchange(seen_version_, routing->version()) != routing->version()) {
      routing_file_->save(routing);
      discard_unwanted(*routing);
    }
    loop_.post([this, routing = std::move(routing), lease_end] {
      service_->renew(routing, lease_end);
      cache_->service().renew(routing, lease_end);
      report();
    });
  }

  // What was set aside as damaged may be someone's last copy, until no chain names that disk.
  void discard_unwanted(const cluster::Routing& routing) {
    for (const DiskId old : disk_->set_aside()) {
      const auto is_free = [&](const auto& chain) {
        return chain::is_dismissed(routing, old, chain->id);
      };
      if (!std::ranges::all_of(routing.message().chains, is_free)) continue;
      cleaner_->post([this, old] {
        if (const Result<> gone = disk_->discard(old); !gone)
          log::warning("{}", gone.error().message);
      });
    }
  }

  void report() {
    chain::DiskStatus status = service_->status();
    status.counters.merge(cache_->service().counters());
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
    reported_at_ = loop_.now();
  }

  void keep_reporting() {
    report();
    loop_.post_after(report_interval, [this] { keep_reporting(); });
  }

  io::EventLoop loop_{"spate-disk"};
  std::string path_;
  std::unique_ptr<LocalCache> cache_ = std::make_unique<LocalCache>(loop_);
  std::unique_ptr<LocalDisk> disk_;
  std::unique_ptr<RoutingFile> routing_file_;
  std::unique_ptr<io::Network> network_;
  std::unique_ptr<chain::DiskService> service_;
  std::optional<ThreadPool> cleaner_{std::in_place, "spate-cleaner", 1};
  RoutingVersion seen_version_{};  // By the agent.
  mutable std::mutex mutex_;
  chain::DiskStatus status_;
  TimePoint reported_at_;
};

}  // namespace

struct StorageServer::Parts {
  ~Parts() {
    control_loop.stop();
    for (const auto& disk : disks) disk->loop().stop();
    buckets.reset();
    listener.reset();
    network.reset();
    for (const auto& disk : disks) disk->close();
  }

  Result<> open_disks();
  void handle(io::Request request, Callback<io::Reply> done);
  void note_lease(const cluster::RoutingPtr& latest, TimePoint end);

  io::ClusterKey key;
  StorageOptions options;
  NodeTransport transport;
  io::EventLoop control_loop{"spate-control"};
  std::vector<std::unique_ptr<DiskThread>> disks;
  std::unique_ptr<io::Network> network;
  std::unique_ptr<io::Server> listener;
  std::unique_ptr<chain::NodeService> service;
  std::unique_ptr<kvcache::Requests> cache_requests;
  std::unique_ptr<BucketAgent> buckets;
  std::unique_ptr<chain::NodeAgent> agent;
  TokenRoll roll{control_loop};
  std::unique_ptr<RollFollower> roll_follower;
  std::atomic<cluster::RoutingPtr> routing{std::make_shared<cluster::Routing>()};
  std::atomic<TimePoint> lease_end = TimePoint::min();
  size_t next_loop = 0;  // Owned by the control loop.
};

void StorageServer::Parts::handle(io::Request request, Callback<io::Reply> done) {
  if (request.token() != nullptr) {
    const Result<> allowed = check_token_request(key, *routing.load(), request);
    if (!allowed) return done(fail(allowed.error()));
  }
  if (kvcache::Requests::serves(request.method)) {
    return cache_requests->handle(request, std::move(done));
  }
  if (BucketAgent::serves(request.method)) return buckets->handle(request, std::move(done));
  if (request.method != wire::Method::roll) {
    return service->handle(std::move(request), std::move(done));
  }
  done(roll.answer(request, [this] { control_loop.post([this] { roll_follower->catch_up(); }); }));
}

void StorageServer::Parts::note_lease(const cluster::RoutingPtr& latest, TimePoint end) {
  if (routing.exchange(latest) != latest) roll_follower->learn(*latest);
  lease_end = std::max(lease_end.load(), end);
}

Result<> StorageServer::Parts::open_disks() {
  std::unordered_map<DiskId, chain::NodeService::Disk> services;
  std::unordered_map<DiskId, kvcache::Requests::Disk> caches;
  for (const std::string& folder : options.disks) {
    DiskThread& disk = *disks.emplace_back(std::make_unique<DiskThread>());
    const Result<> opened = disk.open(key, folder, options, transport);
    if (!opened) {
      // A dead device must not take the node's other disks with it.
      if (opened.error().code != EIO && opened.error().code != EROFS) return opened;
      log::error("going on without the disk in {}: {}", folder, opened.error().message);
      disk.loop().stop();
      disk.close();
      disks.pop_back();
      continue;
    }
    if (!services.emplace(disk.id(), disk.for_requests()).second) {
      return fail(EINVAL, "{} is a copy of another of this node's disks", folder);
    }
    caches.emplace(disk.id(), disk.for_cache_requests());
  }
  if (disks.empty()) return fail(EIO, "none of the node's disks works");
  service = std::make_unique<chain::NodeService>(std::move(services));
  cache_requests = std::make_unique<kvcache::Requests>(std::move(caches));
  return {};
}

Result<std::unique_ptr<StorageServer>> StorageServer::start(StorageOptions options,
                                                            std::function<void(Error)> on_refused) {
  if (options.disks.empty()) return fail(EINVAL, "a storage node needs a disk");
  if (options.meta_addresses.empty()) return fail(EINVAL, "a storage node needs a meta server");
  if (options.advertise_host.empty() && options.listen.is_wildcard()) {
    return fail(EINVAL, "others cannot connect to {}; name this host with --advertise",
                options.listen.text());
  }
  const io::ClusterKey key =
      SPATE_TRY(io::ClusterKey::load(options.key_file)).with_tls(options.transport.requires_tls);
  SPATE_TRY(key.check_is_own("a storage node"));

  auto owned = std::make_unique<Parts>(key, std::move(options));
  Parts& parts = *owned;
  parts.listener = SPATE_TRY(
      io::Server::listen(parts.control_loop, key,
                         {.listen = parts.options.listen,
                          .check_token = std::bind_front(&TokenRoll::check, &parts.roll)}));
  io::Address address = parts.listener->address();
  if (!parts.options.advertise_host.empty()) address.host = parts.options.advertise_host;
  SPATE_TRY(io::parse_address(address.text()));
  SPATE_TRY(parts.transport.start(parts.options.transport, *parts.listener));
  SPATE_TRY(parts.open_disks());

  client::Options own_client{.meta_addresses = parts.options.meta_addresses,
                             .key_file = parts.options.key_file,
                             .transport = parts.options.transport};
  if (own_client.transport.mode == io::TransportMode::rdma)
    own_client.transport.mode = io::TransportMode::automatic;
  parts.buckets = std::make_unique<BucketAgent>(parts.control_loop, std::move(own_client));

  parts.network = io::make_tcp_network(parts.control_loop, key);
  parts.roll_follower = std::make_unique<RollFollower>(parts.control_loop, *parts.network,
                                                       parts.roll, parts.options.meta_addresses);

  // Connections are served by the disks' own threads, so that with one disk nothing changes thread.
  parts.listener->serve(
      [&parts](io::Lane) -> io::EventLoop& {
        return parts.disks[parts.next_loop++ % parts.disks.size()]->loop();
      },
      std::bind_front(&Parts::handle, &parts));
  std::vector<chain::NodeAgent::Disk> disks;
  disks.reserve(parts.disks.size());
  cluster::RoutingPtr remembered = std::make_shared<cluster::Routing>();
  for (const auto& disk : parts.disks) {
    chain::NodeAgent::Disk& hooks = disks.emplace_back(disk->for_agent());
    hooks.renew = [&parts, renew = hooks.renew](const cluster::RoutingPtr& latest, TimePoint end) {
      parts.note_lease(latest, end);
      renew(latest, end);
    };
    cluster::RoutingPtr routing = disk->remembered();
    if (routing && routing->version() > remembered->version()) remembered = std::move(routing);
  }
  parts.agent = std::make_unique<chain::NodeAgent>(
      parts.control_loop, *parts.network,
      chain::NodeAgent::Options{.meta_addresses = parts.options.meta_addresses,
                                .address = address.text(),
                                .pid = static_cast<uint32_t>(getpid()),
                                .rack = parts.options.rack,
                                .on_refused = std::move(on_refused),
                                .remembered = std::move(remembered),
                                .transport =
                                    [&parts] {
                                      chain::TransportStatus status = parts.transport.status();
                                      status.counters.merge(parts.buckets->counters());
                                      return status;
                                    }},
      std::move(disks));
  return std::unique_ptr<StorageServer>(new StorageServer(std::move(owned)));
}

StorageServer::StorageServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
StorageServer::~StorageServer() = default;

wire::MetersReplyT StorageServer::meters() const { return parts_->listener->meters().read(false); }

wire::HeartbeatRequestT StorageServer::report() const {
  return *parts_->control_loop.run(
      [this] { return Result<wire::HeartbeatRequestT>(parts_->agent->make_heartbeat()); });
}

bool StorageServer::is_serving() const {
  return parts_->control_loop.now() < parts_->lease_end.load();
}

}  // namespace spate::server
