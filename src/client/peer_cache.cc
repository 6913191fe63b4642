#include "client/peer_cache.h"

#include <unistd.h>

#include <future>

#include "base/log.h"
#include "client/cache_group.h"
#include "client/context.h"
#include "client/local_blocks.h"
#include "io/fan_in.h"
#include "io/server.h"

namespace spate::client {
namespace {

constexpr Duration peer_timeout = 3s;
constexpr Duration hello_timeout = 500ms;
// Each member reads the whole list, so those of a large group do it less often.
constexpr Duration min_roll_interval = 1s;
constexpr Duration roll_interval_per_member = 10ms;
constexpr int missed_rolls_to_leave = 5;

BlockName block_around(const ChunkRead& read, uint32_t offset, uint32_t chunk_length) {
  const auto start = static_cast<uint32_t>(round_down(offset, wire::max_cached_block_bytes));
  return {read.key.inode(), read.grant->epoch, read.key.index(), start,
          std::min(start + wire::max_cached_block_bytes, chunk_length)};
}

Result<BlockRead> to_block_read(const io::Request& request) {
  auto message = SPATE_TRY(wire::decode<wire::PeerReadRequestT>(request.message.span()));
  const wire::ByteRange block = message.block;
  const wire::ByteRange part = message.part;
  if (block.offset() > part.offset() || part.offset() >= part.end() || part.end() > block.end() ||
      block.end() - block.offset() > wire::max_cached_block_bytes ||
      part.end() - part.offset() > request.reply_room_bytes ||
      message.grant->inode != message.key.inode()) {
    return fail(EINVAL, "a read of a cache is malformed");
  }
  const BlockName name{message.key.inode(), message.grant->epoch, message.key.index(),
                       block.offset(), block.end()};
  return BlockRead{{std::move(message.grant), message.key, part.offset(),
                    Buffer::allocate_pages(part.end() - part.offset())},
                   name};
}

wire::PeerT peer_for(Context& context, const BlockCache& cache) {
  wire::PeerT peer;
  peer.client = context.session.id();
  peer.group = context.options.cache.group;
  peer.store = cache.id();
  peer.host = io::host_name();
  peer.folder = context.options.cache.folder;
  peer.size_bytes = cache.size_bytes();
  return peer;
}

}  // namespace

class PeerCache::Parts {
 public:
  Parts(Context& context, std::unique_ptr<BlockCache> cache)
      : context_(context),
        self_(peer_for(context, *cache)),
        blocks_(loop_, context.data, std::move(cache), counters_) {}
  ~Parts() { loop_.stop(); }

  Result<> join() {
    if (key_.is_token()) return {};
    if (!self_.group.empty()) {
      const std::string host = SPATE_TRY(io::host_towards(context_.options.meta_addresses));
      // Most descriptors are the application's.
      const auto share = static_cast<size_t>(sysconf(_SC_OPEN_MAX)) / 4;
      listener_ = SPATE_TRY(
          io::Server::listen(loop_, key_, {.listen = {host, 0}, .max_connections = share}));
      self_.address = listener_->address().text();
      listener_->serve([this](io::Lane) -> io::EventLoop& { return loop_; },
                       std::bind_front(&Parts::serve, this));
    }
    return wait_for([this](Callback<> joined) {
      loop_.post([this, joined = std::move(joined)]() mutable { answer_roll(std::move(joined)); });
    });
  }

  wire::PeerCountersT counters() {
    return *loop_.run([this] { return Result<wire::PeerCountersT>(counters_); });
  }

  uint64_t size_bytes() const { return self_.size_bytes; }

  void leave() {
    if (key_.is_token()) return;
    const auto left = std::make_shared<std::promise<void>>();
    const std::future<void> has_left = left->get_future();
    loop_.post([this, left] {
      is_leaving_ = true;
      context_.session.call(roll_request(0s), [left](const auto&) { left->set_value(); });
    });
    has_left.wait_for(hello_timeout);
  }

  void read(ChunkRead read, uint32_t chunk_length) {
    loop_.post([this, read = std::move(read), chunk_length]() mutable {
      const auto is_whole = std::make_shared<bool>(true);
      const size_t size = read.into.size();
      io::FanIn all(loop_, [is_whole, size, done = std::move(read.done)](Result<> outcome) mutable {
        std::exchange(
            done, nullptr)(outcome ? Result<size_t>(*is_whole ? size : 0) : fail(outcome.error()));
      });
      for (uint32_t at = 0; at < size;) {
        const BlockName block = block_around(read, read.offset + at, chunk_length);
        const uint32_t length = std::min<size_t>(size - at, block.end - (read.offset + at));
        const Buffer part = read.into.slice(at, length);
        auto done = [is_whole, part, backed = read.grant->backed,
                     branch = all.branch()](Result<size_t> count) mutable {
          if (!count) return branch(fail(count.error()));
          if (*count < part.size() && backed) *is_whole = false;
          std::ranges::fill(part.span().subspan(*count), std::byte{0});
          branch({});
        };
        read_block({{read.grant, read.key, read.offset + at, part, std::move(done)}, block});
        at += length;
      }
    });
  }

 private:
  Duration roll_interval() const {
    return std::max(min_roll_interval,
                    roll_interval_per_member * static_cast<int64_t>(group_.size()));
  }

  wire::PeersRequestT roll_request(Duration lifetime) const {
    wire::PeersRequestT request;
    request.lifetime_s = static_cast<uint32_t>(lifetime / 1s);
    request.self = std::make_unique<wire::PeerT>(self_);
    request.self->counters = std::make_unique<wire::PeerCountersT>(counters_);
    return request;
  }

  // `joined` is given the first time.
  void answer_roll(Callback<> joined) {
    if (is_leaving_) return;
    context_.session.call(
        roll_request(missed_rolls_to_leave * roll_interval()),
        [this, joined = std::move(joined)](Result<wire::PeersReplyT> roll) mutable {
          loop_.post([this, roll = std::move(roll), joined = std::move(joined)]() mutable {
            on_roll(roll, std::move(joined));
          });
        });
  }

  void on_roll(const Result<wire::PeersReplyT>& roll, Callback<> joined) {
    if (!roll && joined) return joined(fail(roll.error()));
    // By the size of the group that the lifetime just sent was made for.
    loop_.post_after(roll_interval(), [this] { answer_roll(nullptr); });
    if (roll) group_.set_members(roll->peers, loop_.now());
    if (!joined) return;
    io::FanIn greetings(loop_, std::move(joined));
    wire::PeerHelloRequestT hello;
    hello.self = std::make_unique<wire::PeerT>(self_);
    for (const auto& peer : roll->peers) {
      if (peer->store == self_.store) continue;
      io::call(*network_, peer->address, io::Lane::control, hello, hello_timeout,
               [branch = greetings.branch()](const auto&) mutable { branch({}); });
    }
  }

  // Its own folder may have any block, as after `spate warm`.
  void read_block(BlockRead wanted) {
    blocks_.look_up(std::move(wanted), [this](BlockRead asked, bool is_found) {
      const size_t size = asked.read.into.size();
      if (is_found) {
        counters_.local_bytes += size;
        return asked.read.done(size);
      }
      const std::string& keeper = group_.keeper_of(asked.block.digest());
      if (keeper.empty()) return blocks_.fetch(std::move(asked));
      if (group_.is_suspect(keeper, loop_.now())) return blocks_.pass_on(std::move(asked.read));
      ask(keeper, std::move(asked));
    });
  }

  void ask(const std::string& keeper, BlockRead wanted) {
    const ChunkRead& read = wanted.read;
    wire::PeerReadRequestT request;
    request.grant = std::make_unique<wire::GrantT>(*read.grant);
    request.key = read.key;
    request.block = {wanted.block.offset, wanted.block.end};
    request.part = {read.offset, static_cast<uint32_t>(read.offset + read.into.size())};
    io::Call call = io::make_call(request, peer_timeout);
    call.landing = {read.into};
    network_->call(
        keeper, io::Lane::read, std::move(call),
        [this, keeper, read = std::move(wanted.read)](const Result<io::Reply>& reply) mutable {
          const Result<size_t> count = verified(read, reply);
          if (count) {
            counters_.peer_bytes += *count;
            return read.done(count);
          }
          // The keeper may have been using another reader's grant.
          if (count.error().code != ESTALE) {
            ++counters_.peer_errors;
            log::debug("the cache at {}: {}", keeper, count.error().message);
            group_.note_failure(keeper, loop_.now());
          }
          blocks_.pass_on(std::move(read));
        });
  }

  static Result<size_t> verified(const ChunkRead& read, const Result<io::Reply>& reply) {
    if (!reply) return fail(reply.error());
    const auto message = SPATE_TRY(wire::decode<wire::PeerReadReplyT>(reply->message.span()));
    if (reply->segments.size() != 1 ||
        !checksums_match(checksum_salt(read.key), read.offset, reply->segments[0].span(),
                         message.checksums)) {
      return fail(EBADMSG, "its reply fails its checksum");
    }
    return reply->segments[0].size();
  }

  void serve(const io::Request& request, Callback<io::Reply> done) {
    if (request.method == wire::Method::peer_hello) {
      const auto hello = wire::decode<wire::PeerHelloRequestT>(request.message.span());
      if (!hello) return done(fail(hello.error()));
      if (hello->self->group == self_.group) group_.add_member(*hello->self, loop_.now());
      return done(io::make_reply<wire::EmptyT>({}));
    }
    if (request.method != wire::Method::peer_read) {
      return done(fail(ENOSYS, "a client's cache has no procedure {}", raw(request.method)));
    }
    Result<BlockRead> wanted = to_block_read(request);
    if (!wanted) return done(fail(wanted.error()));
    ChunkRead& read = wanted->read;
    read.done = [key = read.key, offset = read.offset, into = read.into,
                 done = std::move(done)](Result<size_t> count) mutable {
      if (!count) return done(fail(count.error()));
      Buffer bytes = into.slice(0, *count);
      const wire::PeerReadReplyT reply{
          .checksums = block_checksums(checksum_salt(key), offset, bytes.span())};
      done(io::Reply{wire::encode(reply), {std::move(bytes)}});
    };
    blocks_.look_up(*std::move(wanted), [this](BlockRead asked, bool is_found) {
      is_found ? asked.read.done(asked.read.into.size()) : blocks_.fetch(std::move(asked));
    });
  }

  Context& context_;
  const io::ClusterKey key_ =
      context_.key.with_tls(context_.key.requires_tls() || context_.session.uses_tls());
  io::EventLoop loop_{"spate-cache"};
  wire::PeerT self_;
  wire::PeerCountersT counters_;
  CacheGroup group_{self_};
  bool is_leaving_ = false;
  std::unique_ptr<io::Server> listener_;
  std::unique_ptr<io::Network> network_ = io::make_tcp_network(loop_, key_);
  LocalBlocks blocks_;
};

Result<std::unique_ptr<PeerCache>> PeerCache::start(Context& context) {
  const auto go_without = [](const Error& error) {
    log::warning("going on without a cache: {}", error.message);
    return nullptr;
  };
  const CacheOptions& options = context.options.cache;
  // Members serve one another without asking whose the file is.
  if (!options.group.empty()) SPATE_TRY(context.key.check_is_own("a cache group"));
  auto cache = BlockCache::open(options.folder, context.session.routing()->message().cluster,
                                options.size_bytes);
  if (!cache) {
    const bool is_a_mistake =
        std::ranges::count(std::array{EPERM, EACCES, ENOTDIR, EEXIST}, cache.error().code) > 0;
    if (is_a_mistake) return fail_about("cannot keep a cache", cache.error());
    return go_without(cache.error());
  }
  auto parts = std::make_unique<Parts>(context, *std::move(cache));
  if (const Result<> joined = parts->join(); !joined) return go_without(joined.error());
  return std::unique_ptr<PeerCache>(new PeerCache(std::move(parts)));
}

PeerCache::PeerCache(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
PeerCache::~PeerCache() = default;

void PeerCache::read(ChunkRead read, uint32_t chunk_length) {
  parts_->read(std::move(read), chunk_length);
}
wire::PeerCountersT PeerCache::counters() { return parts_->counters(); }
uint64_t PeerCache::size_bytes() const { return parts_->size_bytes(); }
void PeerCache::leave() { parts_->leave(); }

}  // namespace spate::client
