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

// The store's records, with the operator's choices.
Result<Records> load_with(kv::Store& store, const Manager::Options& options) {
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
  return records;
}

}  // namespace

Result<> Manager::check(kv::Store& store, const Options& options) {
  SPATE_TRY(load_with(store, options));
  return {};
}

Result<std::unique_ptr<Manager>> Manager::start(io::Scheduler& scheduler, kv::Store& store,
                                                Options options) {
  Records records = SPATE_TRY(load_with(store, options));
  auto manager =
      std::make_unique<Manager>(scheduler, store, std::move(records), std::move(options));
  if (!manager->recollection_) manager->save_and_publish();
  if (manager->save_error_) return fail(*manager->save_error_);
  manager->tick_after(0s);
  return manager;
}

Manager::Manager(io::Scheduler& scheduler, kv::Store& store, Records records, Options options)
    : scheduler_(scheduler), store_(store), options_(std::move(options)) {
  if (records.cluster.restored) log::info("{}", recollection_.emplace(records).describe());
  membership_ = std::make_unique<Membership>(std::move(records), options_.membership, now());
}

bool Manager::serves(wire::Method method) {
  return method == wire::Method::routing || method == wire::Method::heartbeat ||
         method == wire::Method::status || method == wire::Method::node ||
         method == wire::Method::table || method == wire::Method::cache ||
         method == wire::Method::meta_heartbeat;
}

void Manager::handle(io::Request request, Callback<io::Reply> done) {
  scheduler_.post([this, alive = std::weak_ptr(alive_), request = std::move(request),
                   done = std::move(done)]() mutable {
    if (alive.expired() || !is_in_office()) {
      return done(fail(EAGAIN, "the manager has not been able to renew its lease in the store"));
    }
    done(recollection_ ? answer_while_recollecting(request) : answer(request));
  });
}

RoutingPtr Manager::routing() const {
  const std::lock_guard lock(routing_mutex_);
  return routing_;
}

// Membership takes the time without ticks for a stall, and holds it against no node.
void Manager::tick_after(Duration delay) {
  scheduler_.post_after(delay, [this, alive = std::weak_ptr(alive_)] {
    if (alive.expired()) return;
    if (is_in_office() && !recollection_) {
      membership_->tick(now());
      save_and_publish();
    } else if (is_in_office() && recollection_->is_complete()) {
      note_save(end_recollection());
      if (!recollection_) save_and_publish();
    }
    tick_after(tick_interval);
  });
}

// The mark comes off only once all the rest is saved.
Result<> Manager::end_recollection() {
  Records records = recollection_->records();
  SPATE_TRY(save_records(store_, records));
  records.cluster.restored = false;
  membership_ = std::make_unique<Membership>(std::move(records), options_.membership, now());
  recollection_.reset();
  routing_reply_ = {};
  log::info("the chains are as the storage nodes last knew them");
  return {};
}

// After a failure the last routing stays in force, and the next tick tries again.
void Manager::note_save(const Result<>& saved) {
  if (saved) return save_error_.reset();
  Error error = fail_about("cannot save the cluster's state", saved.error()).error();
  if (!save_error_) log::error("{}", error.message);
  save_error_ = std::move(error);
}

void Manager::save_and_publish() {
  for (const std::string& sentence : membership_->take_news()) log::info("{}", sentence);
  const std::optional<Records> unsaved = membership_->unsaved();
  if (!unsaved) return;
  const Result<> saved = save_records(store_, *unsaved);
  if (!saved && saved.error().code == EREMCHG) membership_->mark_all_unsaved();
  note_save(saved);
  if (save_error_) return;
  membership_->mark_saved();

  wire::RoutingReplyT routing_reply;
  routing_reply.routing = std::make_unique<wire::RoutingT>(membership_->routing());
  routing_reply_ = wire::encode(routing_reply);

  wire::HeartbeatReplyT heartbeat_reply;
  heartbeat_reply.cluster = unsaved->cluster.id;
  heartbeat_reply.node = NodeId{1};  // Not zero, so that the field is there to be overwritten.
  heartbeat_reply.routing = std::move(routing_reply.routing);
  heartbeat_reply_ = wire::encode(heartbeat_reply);

  RoutingPtr published = std::make_shared<const Routing>(std::move(*heartbeat_reply.routing));
  if (options_.on_routing) options_.on_routing(published);
  const std::lock_guard lock(routing_mutex_);
  routing_.swap(published);
}

Result<io::Reply> Manager::answer_while_recollecting(const io::Request& request) {
  const std::span<const std::byte> bytes = request.message.span();
  switch (request.method) {
    case wire::Method::heartbeat:
      return recollect(SPATE_TRY(wire::decode<wire::HeartbeatRequestT>(bytes)));
    case wire::Method::routing:
      return answer_routing(SPATE_TRY(wire::decode<wire::RoutingRequestT>(bytes)).known);
    case wire::Method::meta_heartbeat:
      return io::Reply{.message = wire::encode(wire::RoutingReplyT{})};
    case wire::Method::status:
      return answer_status();
    case wire::Method::node:
      if (const auto change = SPATE_TRY(wire::decode<wire::NodeRequestT>(bytes));
          change.action == wire::NodeAction::excuse) {
        recollection_->excuse(change.node);
        return io::Reply{.message = wire::encode(wire::EmptyT{})};
      }
      [[fallthrough]];
    default:
      return fail(EAGAIN, "{}", recollection_->describe());
  }
}

Result<io::Reply> Manager::recollect(const wire::HeartbeatRequestT& request) {
  if (!recollection_) {
    Result<Records> records = load_with(store_, options_);
    if (!records) return fail(EAGAIN, "{}", records.error().message);
    log::warning("the node at {} knows later chains than the store does", request.address);
    records->cluster.restored = true;
    recollection_.emplace(*std::move(records));
  }
  SPATE_TRY(recollection_->hear(request));
  return fail(EAGAIN, "the store has gone back in time, and the manager is asking the other nodes");
}

Result<io::Reply> Manager::answer(const io::Request& request) {
  const std::span<const std::byte> bytes = request.message.span();
  switch (request.method) {
    case wire::Method::heartbeat:
      return answer_heartbeat(SPATE_TRY(wire::decode<wire::HeartbeatRequestT>(bytes)));
    case wire::Method::routing:
      return answer_routing(SPATE_TRY(wire::decode<wire::RoutingRequestT>(bytes)).known);
    case wire::Method::meta_heartbeat:
      return answer_meta_heartbeat(SPATE_TRY(wire::decode<wire::MetaHeartbeatRequestT>(bytes)));
    case wire::Method::status:
      SPATE_TRY(wire::decode<wire::StatusRequestT>(bytes));
      return answer_status();
    case wire::Method::node:
      return answer_change([&]() -> Result<> {
        return membership_->change_node(SPATE_TRY(wire::decode<wire::NodeRequestT>(bytes)), now());
      });
    case wire::Method::cache:
      return answer_change([&]() -> Result<> {
        return membership_->change_cache(SPATE_TRY(wire::decode<wire::CacheRequestT>(bytes)),
                                         now());
      });
    case wire::Method::table:
      return answer_table(SPATE_TRY(wire::decode<wire::TableRequestT>(bytes)));
    default:
      return fail(ENOSYS, "the manager has no method {}", raw(request.method));
  }
}

Result<io::Reply> Manager::answer_meta_heartbeat(const wire::MetaHeartbeatRequestT& request) {
  SPATE_TRY(membership_->meta_heartbeat(request, now()));
  if (!save_error_) save_and_publish();
  return answer_routing(request.known);
}

Result<io::Reply> Manager::answer_heartbeat(wire::HeartbeatRequestT request) {
  // A recollection has just ended, and the routing that it replaces must not be leased.
  if (save_error_ && routing_reply_.empty()) return fail(EAGAIN, "{}", save_error_->message);
  // Before the heartbeat can lead to any change, which would hide how old the chains are.
  if (!request.remembered && membership_->is_foreign(request.remembered_version)) {
    return ask_for_remembered();
  }
  if (request.remembered && goes_back_on(*routing_, *request.remembered)) return recollect(request);
  const RoutingVersion known = request.known;
  const Result<NodeId> node = membership_->heartbeat(std::move(request), now());
  if (!node) {
    const std::string& cause = node.error().message;
    if (!io::is_transient(node.error()) && std::exchange(last_refusal_, cause) != cause) {
      log::warning("refused a node: {}", cause);
    }
    return fail(node.error());
  }
  if (!save_error_) save_and_publish();
  if (!membership_->may_answer(*node)) return fail(EAGAIN, "{}", save_error_->message);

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
    reply.chain_table = SPATE_TRY(membership_->provide_table(request.replicas, now()));
    save_and_publish();
  }
  if (save_error_) return fail(EAGAIN, "{}", save_error_->message);
  return io::Reply{.message = wire::encode(reply)};
}

io::Reply Manager::answer_routing(RoutingVersion known) const {
  const bool has_news = known != routing_->version() && !routing_reply_.empty();
  return {.message = has_news ? routing_reply_ : wire::encode(wire::RoutingReplyT{})};
}

io::Reply Manager::answer_status() const {
  wire::StatusReplyT status = membership_->status(options_.counters());
  status.store = options_.store_name;
  status.dashboard = options_.dashboard_url;
  for (const auto& node : status.nodes) {
    if (!node->manager) continue;
    node->transport = std::make_unique<wire::TransportReportT>();
    node->transport->requires_tls = options_.requires_tls;
  }
  status.recollecting = recollection_.has_value();
  if (recollection_) status.problems = {recollection_->describe()};
  if (save_error_) status.problems.insert(status.problems.begin(), save_error_->message);
  status.healthy = status.problems.empty();
  return {.message = wire::encode(status)};
}

}  // namespace spate::cluster
