#include "server/storage_server.h"

#include <unistd.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "base/log.h"
#include "chain/node_service.h"
#include "io/tcp_network.h"
#include "io/tcp_server.h"
#include "server/local_disk.h"

namespace spate::server {
namespace {

constexpr Duration heartbeat_timeout = 2s;
// Until there are chains, so that a new cluster is usable at once.
constexpr Duration eager_heartbeat_interval = 50ms;
constexpr Duration report_interval = 200ms;

// One disk and the thread that owns it.
class DiskThread {
 public:
  struct Report {
    chunk::Usage usage;
    std::string fault;
    chain::DiskService::Counters counters;
  };

  Result<> open(const io::ClusterKey& key, LocalDisk::Options options) {
    path_ = std::filesystem::absolute(options.folder).lexically_normal();
    disk_ = SPATE_TRY(LocalDisk::open(loop_, std::move(options)));
    network_ = io::make_tcp_network(loop_, key);
    return loop_.run([this]() -> Result<> {
      service_ = std::make_unique<chain::DiskService>(disk_->id(), disk_->store(), loop_, *network_,
                                                      SPATE_TRY(disk_->store().pending_keys()));
      keep_reporting();
      return {};
    });
  }

  // Releases everything but the loop, which must have stopped.
  void close() {
    service_.reset();
    network_.reset();
    disk_.reset();
  }

  io::EventLoop& loop() { return loop_; }
  LocalDisk& disk() { return *disk_; }
  chain::DiskService& service() { return *service_; }
  const std::string& path() const { return path_; }

  // A recent copy, so that a busy disk cannot hold up a heartbeat.
  Report report() const {
    const std::lock_guard lock(mutex_);
    return report_;
  }

 private:
  void keep_reporting() {
    const std::lock_guard lock(mutex_);
    report_ = {disk_->store().usage(), disk_->store().fault(), service_->counters()};
    loop_.post_after(report_interval, [this] { keep_reporting(); });
  }

  io::EventLoop loop_{"spate-disk"};
  std::string path_;
  std::unique_ptr<LocalDisk> disk_;
  std::unique_ptr<io::Network> network_;
  std::unique_ptr<chain::DiskService> service_;
  mutable std::mutex mutex_;
  Report report_;
};

}  // namespace

struct StorageServer::Parts {
  ~Parts() {
    control_loop.stop();
    for (const auto& disk : disks) disk->loop().stop();
    listener.reset();
    network.reset();
    for (const auto& disk : disks) disk->close();
  }

  Result<> open_disks(const io::ClusterKey& key);
  wire::HeartbeatRequestT make_heartbeat() const;
  void send_heartbeat();
  void on_heartbeat(Result<wire::HeartbeatReplyT> reply);
  Result<> apply(wire::HeartbeatReplyT reply);

  StorageOptions options;
  std::function<void(Error)> on_refused;
  io::EventLoop control_loop{"spate-control"};
  std::vector<std::unique_ptr<DiskThread>> disks;
  std::unique_ptr<io::Network> network;
  std::unique_ptr<io::TcpServer> listener;
  std::optional<chain::NodeService> service;
  std::string address;

  // Owned by the control loop.
  cluster::RoutingPtr routing = std::make_shared<cluster::Routing>();
  size_t next_loop = 0;
  size_t meta_position = 0;
  std::optional<bool> in_touch;
};

Result<> StorageServer::Parts::open_disks(const io::ClusterKey& key) {
  std::unordered_map<DiskId, chain::NodeService::Disk> services;
  for (const std::string& folder : options.disks) {
    DiskThread& disk = *disks.emplace_back(std::make_unique<DiskThread>());
    SPATE_TRY(disk.open(key, {folder, options.capacity_bytes, options.use_io_uring}));
    const chain::NodeService::Disk entry{&disk.service(),
                                         std::bind_front(&io::EventLoop::dispatch, &disk.loop())};
    if (!services.emplace(disk.disk().id(), entry).second) {
      return fail(EINVAL, "{} is a copy of another of this node's disks", folder);
    }
  }
  service.emplace(std::move(services));
  return {};
}

wire::HeartbeatRequestT StorageServer::Parts::make_heartbeat() const {
  wire::HeartbeatRequestT request;
  request.address = address;
  request.pid = getpid();
  request.known = routing->version();
  std::map<std::string, uint64_t> totals;
  for (const auto& disk : disks) {
    const DiskThread::Report report = disk->report();
    wire::DiskReportT& entry = *request.disks.emplace_back(std::make_unique<wire::DiskReportT>());
    entry.id = disk->disk().id();
    entry.cluster = disk->disk().cluster();
    entry.path = disk->path();
    entry.capacity_bytes = report.usage.capacity_bytes;
    entry.used_bytes = report.usage.used_bytes;
    entry.fault = report.fault;
    totals["chunk_reads"] += report.counters.reads;
    totals["chunk_read_bytes"] += report.counters.read_bytes;
    totals["chunk_writes"] += report.counters.writes;
    totals["chunk_written_bytes"] += report.counters.written_bytes;
    totals["version_queries"] += report.counters.version_queries;
    totals["pending_chunks"] += report.counters.pending_chunks;
  }
  for (const auto& [name, value] : totals) {
    wire::CounterT& counter = *request.counters.emplace_back(std::make_unique<wire::CounterT>());
    counter.name = name;
    counter.value = value;
  }
  return request;
}

void StorageServer::Parts::send_heartbeat() {
  const std::string& meta = options.meta_addresses[meta_position % options.meta_addresses.size()];
  io::call(*network, meta, io::Lane::control, make_heartbeat(), heartbeat_timeout,
           [this](Result<wire::HeartbeatReplyT> reply) { on_heartbeat(std::move(reply)); });
}

void StorageServer::Parts::on_heartbeat(Result<wire::HeartbeatReplyT> reply) {
  const bool has_news = reply && reply->routing;
  const Result<> applied = reply ? apply(*std::move(reply)) : fail(reply.error());
  if (!applied) {
    // Once a member, a node keeps serving whatever the manager says or suffers.
    const bool is_member = routing->version() != RoutingVersion::none;
    if (!is_member && !io::is_transient(applied.error())) return on_refused(applied.error());
    if (in_touch != false) log::warning("no word from the manager: {}", applied.error().message);
    ++meta_position;
  }
  in_touch = applied.has_value();
  if (applied && has_news) return send_heartbeat();  // Health waits until every node has said so.
  control_loop.post_after(
      routing->message().chains.empty() ? eager_heartbeat_interval : wire::heartbeat_interval,
      [this] { send_heartbeat(); });
}

Result<> StorageServer::Parts::apply(wire::HeartbeatReplyT reply) {
  // A disk is labelled before it can get any data.
  for (const auto& disk : disks) {
    if (disk->disk().cluster() == ClusterId::none) SPATE_TRY(disk->disk().join(reply.cluster));
  }
  if (in_touch != true) {
    log::info("serving on {} as node {} of cluster {:016x}", address, raw(reply.node),
              raw(reply.cluster));
  }
  if (!reply.routing) return {};
  routing = std::make_shared<cluster::Routing>(std::move(*reply.routing));
  for (const auto& disk : disks) {
    disk->loop().post([&owner = disk->service(), latest = routing] { owner.set_routing(latest); });
  }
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
  const io::ClusterKey key = SPATE_TRY(io::ClusterKey::load(options.key_file));

  auto owned = std::make_unique<Parts>();
  Parts& parts = *owned;
  parts.options = std::move(options);
  parts.on_refused = std::move(on_refused);
  parts.listener =
      SPATE_TRY(io::TcpServer::listen(parts.control_loop, key, {.listen = parts.options.listen}));
  io::Address address = parts.listener->address();
  if (!parts.options.advertise_host.empty()) address.host = parts.options.advertise_host;
  parts.address = SPATE_TRY(io::parse_address(address.text())).text();
  SPATE_TRY(parts.open_disks(key));

  // Connections are served by the disks' own threads, so that with one disk nothing changes thread.
  parts.listener->serve(
      [&parts](io::Lane) -> io::EventLoop& {
        return parts.disks[parts.next_loop++ % parts.disks.size()]->loop();
      },
      std::bind_front(&chain::NodeService::handle, &*parts.service));
  parts.network = io::make_tcp_network(parts.control_loop, key);
  parts.control_loop.post([&parts] { parts.send_heartbeat(); });
  return std::unique_ptr<StorageServer>(new StorageServer(std::move(owned)));
}

StorageServer::StorageServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
StorageServer::~StorageServer() = default;

}  // namespace spate::server
