// A real meta server and storage node, and callers that send them whatever they like.
#pragma once

#include <thread>

#include "client/client.h"
#include "client/context.h"
#include "cluster/stripe.h"
#include "io/network.h"
#include "server/meta_server.h"
#include "server/storage_server.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::server {

using testing::fails_with;
using testing::must;

inline const wire::CallerT root_user;

template <class Condition>
void await(Condition condition) {
  const TimePoint deadline = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("it never held");
    std::this_thread::sleep_for(10ms);
  }
}

// Unlike a client, it keeps to no rule, and shows only the passes that it is told to.
class Forger {
 public:
  explicit Forger(io::ClusterKey key) : network_(io::make_tcp_network(loop_, std::move(key))) {}
  ~Forger() { loop_.stop(); }

  Result<io::Reply> send(const std::string& address, io::Call call,
                         io::Lane lane = io::Lane::read) {
    call.timeout = 30s;
    return wait_for<io::Reply>([&](auto done) {
      loop_.post([&, done = std::move(done)]() mutable {
        network_->call(address, lane, call, std::move(done));
      });
    });
  }

  template <class Request>
  Result<wire::ReplyTo<Request>> ask(const std::string& address, Request request) {
    if constexpr (requires { request.caller; }) {
      request.caller = std::make_unique<wire::CallerT>(claimed);
    }
    if constexpr (requires { request.id; }) {
      if (request.id.client() == ClientId::none) request.id = {id_, ++sequence_};
    }
    return wire::decode<wire::ReplyTo<Request>>(
        SPATE_TRY(send(address, io::make_call(request, {}))).message.span());
  }

  wire::CallerT claimed{.uid = 0, .checked = true};

 private:
  const ClientId id_{unique_id()};
  uint64_t sequence_ = 0;
  io::EventLoop loop_{"forger"};
  std::unique_ptr<io::Network> network_;
};

class TokenFixture : public ::testing::Test {
 protected:
  void SetUp() override {
    meta_server_ = must(MetaServer::start({.store_url = folder / "store",
                                           .key_file = folder / "key",
                                           .listen = {"127.0.0.1", 0},
                                           .replicas = 1,
                                           .expected_nodes = 1}));
    meta = meta_server_->address().text();
    storage_server_ = must(StorageServer::start({.meta_addresses = {meta},
                                                 .key_file = folder / "key",
                                                 .listen = {"127.0.0.1", 0},
                                                 .disks = {folder / "disk"}},
                                                [](const Error&) {}));
    admin = must(client::Client::connect({.meta_addresses = {meta}, .key_file = folder / "key"}));
    await([this] { return must(admin->status()).healthy; });
    must(admin->context().session.fetch_routing());
    storage = admin->routing()->message().nodes.at(0)->address;
    must(admin->change(root_user, {}, with_mode(0777)));
  }

  static wire::ChangeRequestT with_mode(uint32_t mode) {
    wire::ChangeRequestT request;
    request.mode = mode;
    return request;
  }

  // These two are root's.
  InodeId make_directory(const std::string& path, uint32_t mode = 0777) const {
    return must(admin->make_directory(root_user, {.path = path}, mode)).id;
  }

  InodeId make_file(const std::string& path, uint32_t mode = 0666) const {
    const auto file =
        must(admin->open(root_user, {.path = path}, {.write = true, .create = true, .mode = mode}));
    must(wait_for([&](auto done) { file->write(0, Buffer::copy_of(path), std::move(done)); }));
    must(file->flush());
    return file->id();
  }

  Result<wire::TokenReplyT> change_tokens(wire::TokenAction action, const wire::TokenT& token,
                                          const std::string& directory = "/",
                                          uint32_t lifetime_s = 0) {
    wire::TokenRequestT request;
    request.action = action;
    request.token = std::make_unique<wire::TokenT>(token);
    request.directory = directory;
    request.lifetime_s = lifetime_s;
    wire::TokenReplyT reply = SPATE_TRY(admin->context().session.change(request));
    Forger asker(admin->context().key);
    for (const std::string& server : {meta, storage}) {
      await([&] {
        const wire::RollRequestT asked{.known = reply.generation};
        return must(asker.ask(server, asked)).generation >= reply.generation;
      });
    }
    return reply;
  }

  // For uid 1000, unless it says otherwise.
  io::ClusterKey issue(wire::TokenT token = {.uid = 1000, .gid = 1000},
                       const std::string& directory = "/", uint32_t lifetime_s = 0) {
    token.id = TokenId{unique_id()};
    token.name = "test";
    const auto reply = must(change_tokens(wire::TokenAction::create, token, directory, lifetime_s));
    must(replace_file(folder / "token", admin->context().key.issue(*reply.records.at(0)->token)));
    return must(io::ClusterKey::load(folder / "token"));
  }

  template <class Request>
  static Request naming(InodeId at, const std::string& path = {}) {
    Request request;
    if constexpr (requires { request.at; }) {
      request.at = at;
      request.path = path;
    } else if constexpr (requires { request.directory; }) {
      request.directory = at;
    } else {
      request.inode = at;
    }
    return request;
  }

  Result<wire::OpenReplyT> open(Forger& forger, InodeId at, const std::string& path,
                                bool write = false) const {
    auto request = naming<wire::OpenRequestT>(at, path);
    request.read = !write;
    request.write = write;
    return forger.ask(meta, request);
  }

  const wire::ChainT& chain_of(InodeId file, ChunkIndex index) const {
    const wire::Layout layout = must(admin->stat(root_user, {file}, false)).layout;
    return *admin->routing()->chain(
        must(cluster::stripe_chains(layout, *admin->routing())).at(raw(index)));
  }

  Result<std::string> read(Forger& forger, const wire::GrantT& grant) const {
    const wire::ChainT& chain = chain_of(grant.inode, ChunkIndex::first);
    wire::ReadRequestT request;
    request.grants.push_back(std::make_unique<wire::GrantT>(grant));
    request.items.emplace_back(chain.members[0].disk(), chain.version, chain.id, ChunkIndex::first,
                               0, 0, 100);
    io::Call call = io::make_call(request, {});
    call.landing = {Buffer::allocate(100)};
    return std::string(SPATE_TRY(forger.send(storage, call)).segments.at(0).view());
  }

  Result<io::Reply> write(Forger& forger, const wire::GrantT& grant, std::string_view text,
                          ChunkIndex index = ChunkIndex::first) const {
    const wire::ChainT& chain = chain_of(grant.inode, index);
    const Buffer bytes = Buffer::copy_of(text);
    wire::WriteRequestT request;
    request.disk = chain.members[0].disk();
    request.chain = chain.id;
    request.index = index;
    request.chain_version = chain.version;
    request.grant = std::make_unique<wire::GrantT>(grant);
    request.id = {ClientId{unique_id()}, 1};
    request.checksums =
        block_checksums(wire::checksum_salt({grant.inode, chain.id, index}), 0, bytes.span());
    return forger.send(storage, io::make_call(request, {}, bytes), io::Lane::write);
  }

  const testing::ScratchFolder folder;
  std::string meta;
  std::string storage;

 private:
  std::unique_ptr<MetaServer> meta_server_;
  std::unique_ptr<StorageServer> storage_server_;

 protected:
  std::unique_ptr<client::Client> admin;  // Last, so that it leaves first.
};

}  // namespace spate::server
