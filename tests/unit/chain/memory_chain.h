// One chain of three real storage services, and a real client data path, over a network in memory
// whose messages a test can hold back, lose or repeat.
#pragma once

#include <array>
#include <functional>

#include "chain/node_service.h"
#include "client/chunk_mapper.h"
#include "client/chunk_writer.h"
#include "support/memory_chunk_store.h"

namespace spate::testing {

class MemoryChain final : public client::RoutingSource {
 public:
  static constexpr size_t head = 0;
  static constexpr size_t middle = 1;
  static constexpr size_t tail = 2;
  static constexpr ChainId chain{1};
  static constexpr InodeId inode{42};
  static constexpr Duration deadline = 120s;

  template <class T = void>
  using Future = std::shared_ptr<std::optional<Result<T>>>;

  struct Message {
    size_t to;
    io::Call call;
    bool is_reply;
  };
  enum class Fate { deliver, delay, hold, lose };

  ManualScheduler scheduler;
  ChainVersion chain_version{6};
  std::function<Fate(const Message&)> fate = [](const Message&) { return Fate::deliver; };
  std::function<void(Callback<>)> before_resend;  // Of write().
  std::vector<Message> requests;                  // Every one sent so far.

  using Members = std::vector<std::pair<size_t, wire::ReplicaState>>;

  explicit MemoryChain(chain::DiskOptions options = {.scrub_interval = 0s}) : options_(options) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      nodes_[i] = std::make_unique<Node>(*this, i);
      start(i);
    }
    using enum wire::ReplicaState;
    arrange({{head, serving}, {middle, serving}, {tail, serving}});
  }

  // Plays the manager: gives every node, and the client, a new version of the chain.
  void arrange(const Members& members) {
    chain_version = ChainVersion{raw(chain_version) + 1};
    wire::RoutingT routing;
    routing.version = RoutingVersion{raw(chain_version)};
    wire::ChainT& only = *routing.chains.emplace_back(std::make_unique<wire::ChainT>());
    only.id = chain;
    only.version = chain_version;
    auto& table = *routing.tables.emplace_back(std::make_unique<wire::ChainTableT>());
    table.chains = {chain};
    table.min_replicas = 2;
    for (const auto& [node, state] : members) {
      auto& route = *routing.nodes.emplace_back(std::make_unique<wire::NodeRouteT>());
      route.id = static_cast<NodeId>(node + 1);
      route.address = std::to_string(node);
      only.members.emplace_back(disk_id(node), route.id, state);
    }
    routing_ = std::make_shared<cluster::Routing>(std::move(routing));
    for (const auto& node : nodes_) node->service->renew(routing_, TimePoint::max());
  }

  cluster::RoutingPtr routing() const override { return routing_; }
  void refresh_routing() override {}

  static DiskId disk_id(size_t node) { return DiskId{100 + node}; }
  static wire::ChunkKey key(uint32_t index = 0) { return {inode, chain, ChunkIndex{index}}; }
  MemoryChunkStore& machine(size_t node) { return nodes_[node]->machine; }
  chain::DiskService& service(size_t node) { return *nodes_[node]->service; }
  uint64_t counter(size_t node, const std::string& name) {
    return service(node).status().counters.at(name);
  }
  chunk::Versions versions(size_t node, uint32_t index = 0) {
    return must(machine(node).store().find(key(index)));
  }

  // Callers whose requests the node had time out.
  void cut_power(size_t node) {
    machine(node).cut_power();
    start(node);
  }

  void release_held() {
    fate = [](const Message&) { return Fate::deliver; };
    for (Task& task : std::exchange(held_, {})) scheduler.post(std::move(task));
  }

  client::GrantPtr grant(uint64_t epoch = 1) const {
    auto made = std::make_shared<wire::GrantT>();
    made->inode = inode;
    made->epoch = Epoch{epoch};
    made->expires_s = unix_seconds(scheduler.wall_time() + 1h);
    made->write_reach = 1;
    return made;
  }

  // A refused grant is not renewed. `client` is 0 or 1.
  Future<Epoch> write(uint32_t offset, std::string_view bytes, uint32_t index = 0,
                      client::GrantPtr with = nullptr, size_t client = 0) {
    return begin<Epoch>([&](Callback<Epoch> done) {
      writers_[client].write({key(index), offset, Buffer::copy_of(bytes),
                              authorizing(with ? with : grant()), std::move(done), 0,
                              before_resend});
    });
  }

  Future<Epoch> punch(uint32_t offset, uint32_t size, uint32_t index = 0) {
    return begin<Epoch>([&](Callback<Epoch> done) {
      writers_[0].write({key(index), offset, {}, authorizing(grant()), std::move(done), size});
    });
  }

  wire::MapRequestT map_request(size_t node, uint32_t first = 0, uint32_t limit = 0) const {
    wire::MapRequestT request;
    request.disk = disk_id(node);
    request.chain = chain;
    request.chain_version = chain_version;
    request.grant = std::make_unique<wire::GrantT>(*grant());
    request.first = ChunkIndex{first};
    request.last = ChunkIndex{raw(ChunkIndex::fence) - 1};
    request.limit = limit;
    return request;
  }

  // From whichever replica the client picks.
  Future<wire::MapReplyT> map(uint32_t first = 0, uint32_t limit = 0) {
    return begin<wire::MapReplyT>([&](Callback<wire::MapReplyT> done) {
      mapper_.map(map_request(head, first, limit), std::move(done));
    });
  }

  Future<> cut(uint64_t epoch, uint32_t index, uint32_t offset) {
    return cut({{inode, Epoch{epoch}, grant()->expires_s, ChunkIndex{index}, offset}});
  }

  Future<> cut(const std::vector<wire::Cut>& cuts) {
    return begin<void>([&](Callback<> done) { writers_[0].cut(chain, cuts, std::move(done)); });
  }

  // From whichever replica the client picks.
  Future<std::string> read(uint32_t offset, size_t length) {
    return begin<std::string>([&](Callback<std::string> done) {
      const Buffer into = Buffer::allocate(length);
      std::vector<client::ChunkRead> reads;
      reads.push_back({grant(), key(), offset, into,
                       [into, done = std::move(done)](Result<size_t> count) mutable {
                         if (!count) return done(fail(count.error()));
                         done(std::string(into.slice(0, *count).view()));
                       }});
      reader.read(std::move(reads));
    });
  }

  // The first 64 KiB of a chunk, from one replica.
  Future<std::string> read_at(size_t node, uint32_t index = 0, uint64_t epoch = 1) {
    return begin<std::string>([&](Callback<std::string> done) {
      const client::GrantPtr with = grant(epoch);
      service(node).read({disk_id(node), chain_version, chain, ChunkIndex{index}, 0, 0, 64 * kib},
                         *with, [with, done = std::move(done)](auto bytes) mutable {
                           if (!bytes) return done(fail(bytes.error()));
                           done(std::string(bytes->data.view()));
                         });
    });
  }

  Future<io::Reply> resend(const Message& message) {
    return begin<io::Reply>([&](Callback<io::Reply> done) {
      client_network_.call(std::to_string(message.to), {}, message.call, std::move(done));
    });
  }

  template <class T>
  Result<T> await(const Future<T>& future) {
    const TimePoint limit = scheduler.now() + 2 * deadline;
    while (!*future && scheduler.step(limit - scheduler.now())) {
    }
    return future->value_or(fail(EDEADLK, "the operation never finished"));
  }

 private:
  class Network final : public io::Network {
   public:
    Network(MemoryChain& world, io::Scheduler& owner) : world_(world), owner_(owner) {}

    void call(const std::string& address, io::Lane, io::Call call,
              Callback<io::Reply> done) override {
      // `life` makes sure that nothing is answered to a machine's earlier run.
      auto answer = std::make_shared<Callback<io::Reply>>(std::move(done));
      owner_.post_after(call.timeout, [answer] {
        if (*answer) std::exchange(*answer, nullptr)(fail(ETIMEDOUT, "no answer"));
      });
      const Message request{std::stoul(address), std::move(call), false};
      world_.requests.push_back(request);
      auto finish = [answer, life = std::weak_ptr(life_), request](Result<io::Reply> reply) {
        if (life.expired() || !*answer) return;
        for (size_t i = 0; reply && i < reply->segments.size(); ++i) {
          std::ranges::copy(reply->segments[i].span(), request.call.landing[i].data());
          reply->segments[i] = request.call.landing[i].slice(0, reply->segments[i].size());
        }
        std::exchange(*answer, nullptr)(std::move(reply));
      };
      world_.carry(request, finish,
                   [&world = world_, request, finish] { world.serve(request, finish); });
    }

    void disconnect(const std::string&) override { ADD_FAILURE() << "no node here is ever down"; }

   private:
    MemoryChain& world_;
    io::Scheduler& owner_;
    std::shared_ptr<bool> life_ = std::make_shared<bool>();
  };

  struct Node {
    Node(MemoryChain& world, size_t number) : machine(world.scheduler, {}, number + 1) {}
    MemoryChunkStore machine;
    std::unique_ptr<Network> network;
    std::unique_ptr<chain::DiskService> service;
    std::unique_ptr<chain::NodeService> handler;
  };

  using Finish = std::function<void(Result<io::Reply>)>;

  template <class T, class Start>
  static Future<T> begin(Start start) {
    auto future = std::make_shared<std::optional<Result<T>>>();
    start([future](Result<T> result) { *future = std::move(result); });
    return future;
  }

  static decltype(client::ChunkWrite::authorize) authorizing(client::GrantPtr given) {
    return [given](const client::GrantPtr& refused, Callback<client::GrantPtr> done) {
      refused ? done(fail(ESTALE, "the grant was refused")) : done(given);
    };
  }

  void start(size_t number) {
    Node& node = *nodes_[number];
    chunk::ChunkStore& store = node.machine.store();
    node.network = std::make_unique<Network>(*this, node.machine.scheduler());
    node.service =
        std::make_unique<chain::DiskService>(disk_id(number), store, node.machine.scheduler(),
                                             *node.network, must(store.pending_keys()), options_);
    node.handler =
        std::make_unique<chain::NodeService>(std::unordered_map<DiskId, chain::NodeService::Disk>{
            {disk_id(number), {node.service.get(), [](Task task) { task(); }}}});
    if (routing_) node.service->renew(routing_, TimePoint::max());
  }

  void carry(const Message& message, const Finish& finish, Task arrive) {
    switch (fate(message)) {
      case Fate::deliver:
        return scheduler.post(std::move(arrive));
      case Fate::delay:
        return scheduler.post_after(100ms, std::move(arrive));
      case Fate::hold:
        return held_.push_back(std::move(arrive));
      case Fate::lose:
        return scheduler.post([finish] { finish(fail(ENOTCONN, "the connection broke")); });
    }
  }

  void serve(const Message& request, const Finish& finish) {
    const io::Call& call = request.call;
    nodes_[request.to]->handler->handle(
        {call.method, call.message, call.payload, io::max_bulk_bytes},
        [this, request, finish](Result<io::Reply> reply) {
          carry({request.to, request.call, true}, finish, [finish, reply] { finish(reply); });
        });
  }

  const chain::DiskOptions options_;
  cluster::RoutingPtr routing_;
  std::array<std::unique_ptr<Node>, 3> nodes_;
  std::vector<Task> held_;
  Network client_network_{*this, scheduler};
  std::array<client::ChunkWriter, 2> writers_{
      {{scheduler, client_network_, *this, ClientId{1}, deadline},
       {scheduler, client_network_, *this, ClientId{2}, deadline}}};
  client::ChunkMapper mapper_{scheduler, client_network_, *this, 1, deadline};

 public:
  client::ChunkReader reader{scheduler, client_network_, *this, 1, deadline};
};

}  // namespace spate::testing
