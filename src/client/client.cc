#include "client/client.h"

#include <unistd.h>

#include <algorithm>
#include <latch>

#include "base/text.h"
#include "client/backing.h"
#include "client/context.h"
#include "client/file_state.h"
#include "client/opening.h"

namespace spate::client {
namespace {

constexpr size_t max_opens_at_once = 16 * wire::max_lookups;

template <class Request>
Request request_for(const wire::CallerT& caller, Location location, Request request = {}) {
  request.caller = std::make_unique<wire::CallerT>(caller);
  request.at = location.at;
  request.path = std::move(location.path);
  return request;
}

Result<> check(const Options& options) {
  if (options.meta_addresses.empty()) return fail(EINVAL, "no meta server is named");
  if (options.deadline <= 0s) return fail(EINVAL, "the deadline must be above zero");
  if (options.deadline > wire::max_client_deadline) {
    return fail(EINVAL, "the deadline may be {:g} s at most, or a retried change could apply twice",
                to_seconds(wire::max_client_deadline));
  }
  if (options.memory_bytes < min_memory_bytes) {
    return fail(EINVAL, "a client needs {} of memory or more", format_size(min_memory_bytes));
  }
  if (options.io_threads > max_io_threads) {
    return fail(EINVAL, "a client may have {} I/O threads at most", max_io_threads);
  }
  return {};
}

}  // namespace

wire::CallerT this_process() {
  wire::CallerT caller;
  caller.uid = geteuid();
  caller.gid = getegid();
  caller.groups.resize(std::max(getgroups(0, nullptr), 0));
  caller.groups.resize(
      std::max(getgroups(static_cast<int>(caller.groups.size()), caller.groups.data()), 0));
  return caller;
}

struct Client::Parts : Context {
  using Context::Context;

  // What an open file knows is at least as new, and includes its own writes.
  wire::InodeT as_seen_here(wire::InodeT inode) const {
    const std::shared_ptr<File> file = files.find(inode.id);
    return file ? file->state().observe(std::move(inode)) : inode;
  }

  // Buffered writes came first, so they must not land after a truncation, or move an mtime just
  // set.
  Result<> flush_if_open(const Location& location) const {
    const std::shared_ptr<File> file = location.path.empty() ? files.find(location.at) : nullptr;
    return file ? file->flush() : Result<>();
  }

  Result<std::shared_ptr<File>> open_to_change(wire::OpenRequestT request) {
    wire::OpenReplyT reply =
        SPATE_TRY(request.create || request.truncate ? session.change(request)
                                                     : session.call_and_wait(request));
    return wait_for<std::shared_ptr<File>>(
        [&](auto done) { adopt(*this, std::move(reply), std::move(done)); });
  }

  // Asks the meta servers.
  void look_up(Lookups::Kind kind, const wire::CallerT& caller, Location location,
               Callback<wire::OpenReplyT> done) {
    Lookups::Question question{kind, caller, location.at, location.path};
    lookups.ask(std::move(question),
                [this, caller, location = std::move(location),
                 done = std::move(done)](Result<wire::OpenReplyT> found) mutable {
                  if (found) sealed.notice(caller, location, *found->inode);
                  done(std::move(found));
                });
  }

  template <class Request>
  Result<wire::InodeT> change_inode(Request request) {
    return as_seen_here(std::move(*SPATE_TRY(session.change(request)).inode));
  }

  Result<> remove(const wire::CallerT& caller, Location location, bool directory) {
    auto request = request_for<wire::RemoveRequestT>(caller, std::move(location));
    request.directory = directory;
    SPATE_TRY(session.change(request));
    return {};
  }
};

Result<std::unique_ptr<Client>> Client::connect(Options options) {
  SPATE_TRY(check(options));
  auto parts = std::make_unique<Parts>(options, SPATE_TRY(load_key(options)));
  // The devices are opened only for the first data, which leaves RDMA to workers forked before it.
  if (parts->fabric.is_required()) SPATE_TRY(parts->fabric.check_usable());
  SPATE_TRY(parts->session.start());
  if (!options.cache.folder.empty()) parts->cache = SPATE_TRY(PeerCache::start(*parts));
  return std::unique_ptr<Client>(new Client(std::move(parts)));
}

Client::Client(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Client::~Client() = default;

Result<> Client::open_transport() {
  if (parts_->fabric.is_required()) SPATE_TRY(parts_->fabric.devices());
  return {};
}

Result<> Client::register_memory(std::span<std::byte> bytes) {
  return parts_->fabric.register_memory(bytes);
}

Result<> Client::unregister_memory(const void* start) {
  return parts_->fabric.unregister_memory(start);
}

Result<wire::InodeT> Client::stat(const wire::CallerT& caller, Location location, bool follow) {
  return wait_for<wire::InodeT>(
      [&](auto done) { stat(caller, std::move(location), follow, std::move(done)); });
}

void Client::stat(const wire::CallerT& caller, Location location, bool follow,
                  Callback<wire::InodeT> done) {
  if (auto answer = parts_->sealed.stat(caller, location, follow)) return done(*std::move(answer));
  parts_->look_up(follow ? Lookups::Kind::stat : Lookups::Kind::lstat, caller, std::move(location),
                  [this, done = std::move(done)](Result<wire::OpenReplyT> found) mutable {
                    if (!found) return done(fail(std::move(found).error()));
                    done(parts_->as_seen_here(std::move(*found->inode)));
                  });
}

Result<wire::ListReplyT> Client::list(const wire::CallerT& caller, InodeId directory,
                                      std::string after, uint32_t limit, SealId seal) {
  if (auto page = parts_->sealed.list(caller, {.at = directory, .seal = seal}, after, limit)) {
    return *std::move(page);
  }
  wire::ListRequestT request;
  request.caller = std::make_unique<wire::CallerT>(caller);
  request.directory = directory;
  request.after = std::move(after);
  request.limit = limit;
  wire::ListReplyT reply = SPATE_TRY(parts_->session.call_and_wait(request));
  for (auto& entry : reply.entries) *entry->inode = parts_->as_seen_here(std::move(*entry->inode));
  return reply;
}

Result<wire::InodeT> Client::change(const wire::CallerT& caller, Location location,
                                    wire::ChangeRequestT changes) {
  SPATE_TRY(parts_->flush_if_open(location));
  const auto request = request_for(caller, location, std::move(changes));
  Result<wire::InodeT> changed = parts_->change_inode(request);
  if (changed || changed.error().code != wire::needs_recall) return changed;
  // It stays open, so that it is not released again at once.
  const std::shared_ptr<File> file = SPATE_TRY(open(caller, std::move(location), {.write = true}));
  return parts_->change_inode(request);
}

Result<wire::InodeT> Client::make_directory(const wire::CallerT& caller, Location location,
                                            uint32_t mode) {
  auto request = request_for<wire::MakeRequestT>(caller, std::move(location));
  request.kind = wire::FileKind::directory;
  request.mode = mode;
  return parts_->change_inode(std::move(request));
}

Result<wire::InodeT> Client::make_symlink(const wire::CallerT& caller, Location location,
                                          std::string target) {
  auto request = request_for<wire::MakeRequestT>(caller, std::move(location));
  request.kind = wire::FileKind::symlink;
  request.mode = 0777;
  request.symlink_target = std::move(target);
  return parts_->change_inode(std::move(request));
}

Result<wire::InodeT> Client::make_special(const wire::CallerT& caller, Location location,
                                          wire::FileKind kind, uint32_t mode, uint64_t device) {
  auto request = request_for<wire::MakeRequestT>(caller, std::move(location));
  request.kind = kind;
  request.mode = mode;
  request.device = device;
  return parts_->change_inode(std::move(request));
}

Result<wire::InodeT> Client::link(const wire::CallerT& caller, Location from, Location to) {
  auto request = request_for<wire::LinkRequestT>(caller, std::move(from));
  request.new_at = to.at;
  request.new_path = std::move(to.path);
  return parts_->change_inode(std::move(request));
}

Result<> Client::unlink(const wire::CallerT& caller, Location location) {
  return parts_->remove(caller, std::move(location), false);
}

Result<> Client::remove_directory(const wire::CallerT& caller, Location location) {
  return parts_->remove(caller, std::move(location), true);
}

Result<> Client::detach(const wire::CallerT& caller, Location location) {
  auto request = request_for<wire::DetachRequestT>(caller, std::move(location));
  SPATE_TRY(parts_->session.change(request));
  return {};
}

Result<> Client::rename(const wire::CallerT& caller, Location from, Location to, Rename how) {
  auto request = request_for<wire::RenameRequestT>(caller, std::move(from));
  request.new_at = to.at;
  request.new_path = std::move(to.path);
  request.no_replace = how == Rename::no_replace;
  request.exchange = how == Rename::exchange;
  SPATE_TRY(parts_->session.change(request));
  return {};
}

Result<std::string> Client::get_attribute(const wire::CallerT& caller, Location location,
                                          std::string name) {
  auto request = request_for<wire::GetAttributeRequestT>(caller, std::move(location));
  request.name = std::move(name);
  return SPATE_TRY(parts_->session.call_and_wait(request)).value;
}

Result<std::string> Client::list_attributes(const wire::CallerT& caller, Location location) {
  auto request = request_for<wire::GetAttributeRequestT>(caller, std::move(location));
  request.list = true;
  return SPATE_TRY(parts_->session.call_and_wait(request)).value;
}

Result<wire::InodeT> Client::set_attribute(const wire::CallerT& caller, Location location,
                                           wire::AttributeChange change, std::string name,
                                           std::string value) {
  auto request = request_for<wire::SetAttributeRequestT>(caller, std::move(location));
  request.change = change;
  request.name = std::move(name);
  request.value = std::move(value);
  return parts_->change_inode(std::move(request));
}

Result<wire::InodeT> Client::set_layout(const wire::CallerT& caller, Location location,
                                        LayoutChange change) {
  auto request = request_for<wire::SetLayoutRequestT>(caller, std::move(location));
  if (change.replicas != 0) {
    // A table is there for good, so none is made for a request that would be refused anyway.
    const wire::InodeReplyT unchanged = SPATE_TRY(parts_->session.change(request));
    if (!unchanged.inode->seals.empty()) return fail(EPERM, "the directory is sealed");
    const wire::TableRequestT table{.replicas = change.replicas};
    request.chain_table =
        SPATE_TRY(parts_->session.call_and_wait(table, io::Lane::control)).chain_table;
  }
  request.chunk_bytes = change.chunk_bytes;
  request.stripe_width = change.stripe_width;
  return parts_->change_inode(std::move(request));
}

Result<uint32_t> Client::replicas_of(const wire::Layout& layout) {
  SPATE_TRY(parts_->session.fetch_routing());
  const cluster::RoutingPtr routing = parts_->session.routing();
  const wire::ChainTableT* table = routing->table(layout.chain_table());
  if (table == nullptr) return fail(EAGAIN, "too few storage nodes have joined to form a chain");
  return table->replicas;
}

Result<> Client::set_quota(const wire::CallerT& caller, Location location,
                           wire::SetQuotaRequestT limits) {
  auto request = request_for(caller, std::move(location), std::move(limits));
  SPATE_TRY(parts_->session.change(request));
  return {};
}

Result<wire::UsageReplyT> Client::usage(const wire::CallerT& caller, Location location) {
  return parts_->session.call_and_wait(
      request_for<wire::UsageRequestT>(caller, std::move(location)));
}

std::shared_ptr<File> Client::find_open(InodeId inode) const { return parts_->files.find(inode); }

Locks& Client::locks() { return parts_->locks; }
SealedTrees& Client::sealed_trees() { return parts_->sealed; }
Context& Client::context() { return *parts_; }

Result<std::shared_ptr<File>> Client::open(const wire::CallerT& caller, Location location,
                                           OpenOptions options) {
  if (options.read && !options.write && !options.create && !options.truncate) {
    return wait_for<std::shared_ptr<File>>(
        [&](auto done) { open_to_read(caller, std::move(location), std::move(done)); });
  }
  if (options.truncate) SPATE_TRY(parts_->flush_if_open(location));
  auto request = request_for<wire::OpenRequestT>(caller, std::move(location));
  request.read = options.read;
  request.write = options.write;
  request.create = options.create;
  request.exclusive = options.exclusive;
  request.truncate = options.truncate;
  request.mode = options.mode;
  request.can_load = true;
  const uint64_t ticket = parts_->session.begin_open();
  Result<std::shared_ptr<File>> file = parts_->open_to_change(std::move(request));
  parts_->session.end_open(ticket);
  if (!file || !options.write) return file;
  (*file)->state().forget_void_write_grant();
  if (!options.recalls_lazily) SPATE_TRY(recall(**file));
  return file;
}

void Client::open_to_read(const wire::CallerT& caller, Location location,
                          Callback<std::shared_ptr<File>> done) {
  Callback<wire::OpenReplyT> finish = [this, ticket = parts_->session.begin_open(),
                                       done = std::move(done)](auto opened) mutable {
    auto end = [this, ticket, done = std::move(done)](Result<std::shared_ptr<File>> file) mutable {
      parts_->session.end_open(ticket);
      done(std::move(file));
    };
    if (!opened) return end(fail(std::move(opened).error()));
    adopt(*parts_, *std::move(opened), std::move(end));
  };
  if (auto opened = parts_->sealed.open(caller, location)) return finish(*std::move(opened));
  parts_->look_up(Lookups::Kind::open, caller, std::move(location), std::move(finish));
}

std::vector<Result<std::shared_ptr<File>>> Client::open_many(const wire::CallerT& caller,
                                                             std::vector<Location> locations) {
  std::vector<Result<std::shared_ptr<File>>> files(locations.size());
  const auto gave_up = [](const auto& file) { return !file && file.error().code == EIO; };
  // The first round is one request, since its reply may show that the rest need none.
  size_t round_size = wire::max_lookups;
  for (size_t first = 0; first < files.size(); round_size = max_opens_at_once) {
    const std::span round =
        std::span(files).subspan(first, std::min(round_size, files.size() - first));
    const auto pending = std::make_shared<std::latch>(round.size());
    for (auto& file : round) {
      open_to_read(caller, std::move(locations[first++]), [pending, &file](auto opened) {
        file = std::move(opened);
        pending->count_down();
      });
    }
    pending->wait();
    // Each further round would wait out the deadline again.
    if (std::ranges::all_of(round, gave_up)) {
      std::ranges::fill(std::span(files).subspan(first), round.back());
      break;
    }
  }
  return files;
}

void Client::read_many(std::vector<FileRead> reads) {
  DataPath& data = parts_->data;
  std::vector<ChunkRead> batch;
  batch.reserve(reads.size());
  for (FileRead& read : reads) {
    read.file->plan_read(read.offset, std::move(read.into), std::move(read.done), batch);
  }
  if (!batch.empty()) data.read(std::move(batch));
}

TrafficByNode Client::traffic() { return parts_->data.traffic(); }

wire::PeerCountersT Client::cache_counters() {
  return parts_->cache ? parts_->cache->counters() : wire::PeerCountersT{};
}

Result<wire::PeersReplyT> Client::peers() {
  return parts_->session.call_and_wait(wire::PeersRequestT{});
}

cluster::RoutingPtr Client::routing() const { return parts_->session.routing(); }

Result<> Client::change_node(const wire::NodeRequestT& request) {
  SPATE_TRY(parts_->session.call_and_wait(request, io::Lane::control));
  return {};
}

Result<wire::StatusReplyT> Client::status() {
  return parts_->session.call_and_wait(wire::StatusRequestT{}, io::Lane::control);
}

}  // namespace spate::client
