#include "cluster/manager.h"

#include <algorithm>
#include <cerrno>

#include "base/check.h"
#include "base/log.h"
#include "base/random.h"

namespace spate::cluster {
namespace {

constexpr Duration tick_interval = 100ms;

uint32_t most_replicas_in(const Records& records) {
  uint32_t most = records.cluster.replicas;
  for (const wire::ChainRecordT& chain : records.chains) {
    most = std::max(most, replicas_in(records.cluster, chain.chain_table).value_or(0));
  }
  return most;
}

}  // namespace

Result<std::unique_ptr<Manager>> Manager::start(io::Scheduler& scheduler, kv::Store& store,
                                                Options options) {
  if (options.replicas > wire::max_replicas) {
    return fail(EINVAL, "a cluster has 1 to {} replicas, not {}", wire::max_replicas,
                options.replicas);
  }
  Records records = SPATE_TRY(load_records(store));
  wire::ClusterRecordT& cluster = records.cluster;
  if (cluster.id == ClusterId::none) {
    cluster.id = ClusterId{unique_id()};
    cluster.replicas = options.replicas != 0 ? options.replicas : default_replicas;
  } else if (options.replicas != 0 && options.replicas != cluster.replicas) {
    return fail(EINVAL, "this cluster was made with --replicas {}, which cannot change to {}",
                cluster.replicas, options.replicas);
  }
  if (const uint32_t most = most_replicas_in(records); options.min_replicas > most) {
    return fail(EINVAL, "--min-replicas {} is more than the cluster's {} replicas",
                options.min_replicas, most);
  }
  if (options.min_replicas != 0) cluster.min_replicas = options.min_replicas;
  const uint32_t expected = options.membership.expected_nodes;
  if (expected != 0 && expected < cluster.replicas) {
    return fail(EINVAL, "--expect-nodes {} is too few for {} replicas", expected, cluster.replicas);
  }

  auto manager =
      std::make_unique<Manager>(scheduler, store, std::move(records), std::move(options));
  manager->save_and_publish();
  if (manager->save_error_) return fail(*manager->save_error_);
  scheduler.post([started = manager.get()] { started->tick(); });
  return manager;
}

Manager::Manager(io::Scheduler& scheduler, kv::Store& store, Records records, Options options)
    : scheduler_(scheduler),
      store_(store),
      counters_(std::move(options.counters)),
      membership_(std::move(records), options.membership, now()) {}

bool Manager::serves(wire::Method method) {
  return method == wire::Method::routing || method == wire::Method::heartbeat ||
         method == wire::Method::status || method == wire::Method::node ||
         method == wire::Method::table || method == wire::Method::cache;
}

void Manager::handle(io::Request request, Callback<io::Reply> done) {
  scheduler_.post([this, request = std::move(request), done = std::move(done)]() mutable {
    done(answer(request));
  });
}

RoutingPtr Manager::routing() const {
  const std::lock_guard lock(routing_mutex_);
  return routing_;
}

void Manager::tick() {
  membership_.tick(now());
  save_and_publish();
  scheduler_.post_after(tick_interval, [this] { tick(); });
}

void Manager::save_and_publish() {
  for (const std::string& sentence : membership_.take_news()) log::info("{}", sentence);
  const std::optional<Records> unsaved = membership_.unsaved();
  if (!unsaved) return;
  if (const Result<> saved = save_records(store_, *unsaved); !saved) {
    // The last routing stays in force, and the next tick tries again.
    Error error = fail_about("cannot save the cluster's state", saved.error()).error();
    if (!save_error_) log::error("{}", error.message);
    save_error_ = std::move(error);
    return;
  }
  save_error_.reset();
  membership_.mark_saved();

  wire::RoutingReplyT routing_reply;
  routing_reply.routing = std::make_unique<wire::RoutingT>(membership_.routing());
  routing_reply_ = wire::encode(routing_reply);

  wire::HeartbeatReplyT heartbeat_reply;
  heartbeat_reply.cluster = unsaved->cluster.id;
  heartbeat_reply.node = NodeId{1};  // Not zero, so that the field is there to be overwritten.
  heartbeat_reply.routing = std::move(routing_reply.routing);
  heartbeat_reply_ = wire::encode(heartbeat_reply);

  RoutingPtr published = std::make_shared<const Routing>(std::move(*heartbeat_reply.routing));
  const std::lock_guard lock(routing_mutex_);
  routing_.swap(published);
}

Result<io::Reply> Manager::answer(const io::Request& request) {
  const std::span<const std::byte> bytes = request.message.span();
  switch (request.method) {
    case wire::Method::heartbeat:
      return answer_heartbeat(SPATE_TRY(wire::decode<wire::HeartbeatRequestT>(bytes)));
    case wire::Method::routing:
      return answer_routing(SPATE_TRY(wire::decode<wire::RoutingRequestT>(bytes)));
    case wire::Method::status:
      SPATE_TRY(wire::decode<wire::StatusRequestT>(bytes));
      return answer_status();
    case wire::Method::node:
      return answer_change([&]() -> Result<> {
        return membership_.change_node(SPATE_TRY(wire::decode<wire::NodeRequestT>(bytes)), now());
      });
    case wire::Method::cache:
      return answer_change([&]() -> Result<> {
        return membership_.change_cache(SPATE_TRY(wire::decode<wire::CacheRequestT>(bytes)), now());
      });
    case wire::Method::table:
      return answer_table(SPATE_TRY(wire::decode<wire::TableRequestT>(bytes)));
    default:
      return fail(ENOSYS, "the manager has no method {}", raw(request.method));
  }
}

Result<io::Reply> Manager::answer_heartbeat(wire::HeartbeatRequestT request) {
  const RoutingVersion known = request.known;
  const Result<NodeId> node = membership_.heartbeat(std::move(request), now());
  if (!node) {
    const std::string& cause = node.error().message;
    if (!io::is_transient(node.error()) && std::exchange(last_refusal_, cause) != cause) {
      log::warning("refused a node: {}", cause);
    }
    return fail(node.error());
  }
  if (!save_error_) save_and_publish();
  if (!membership_.may_answer(*node)) return fail(EAGAIN, "{}", save_error_->message);

  if (known == routing_->version()) {
    wire::HeartbeatReplyT reply;
    reply.cluster = routing_->message().cluster;
    reply.node = *node;
    return io::Reply{.message = wire::encode(reply)};
  }
  Buffer reply = Buffer::copy_of(heartbeat_reply_.view());
  SPATE_CHECK(flatbuffers::GetMutableRoot<wire::HeartbeatReply>(reply.data())->mutate_node(*node));
  return io::Reply{.message = std::move(reply)};
}

Result<io::Reply> Manager::answer_change(const std::function<Result<>()>& change) {
  if (!save_error_) {
    SPATE_TRY(change());
    save_and_publish();
  }
  if (save_error_) return fail(EAGAIN, "{}", save_error_->message);
  return io::Reply{.message = wire::encode(wire::EmptyT{})};
}

Result<io::Reply> Manager::answer_table(const wire::TableRequestT& request) {
  wire::TableReplyT reply;
  if (!save_error_) {
    reply.chain_table = SPATE_TRY(membership_.provide_table(request.replicas, now()));
    save_and_publish();
  }
  if (save_error_) return fail(EAGAIN, "{}", save_error_->message);
  return io::Reply{.message = wire::encode(reply)};
}

io::Reply Manager::answer_routing(const wire::RoutingRequestT& request) const {
  if (request.known == routing_->version()) return {.message = wire::encode(wire::RoutingReplyT{})};
  return {.message = routing_reply_};
}

io::Reply Manager::answer_status() const {
  wire::StatusReplyT status = membership_.status(counters_());
  if (save_error_) {
    status.healthy = false;
    status.problems.insert(status.problems.begin(), save_error_->message);
  }
  return {.message = wire::encode(status)};
}

}  // namespace spate::cluster
