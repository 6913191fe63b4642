#include "chain/disk_service.h"

#include "chain/cut.h"

namespace spate::chain {
namespace {

constexpr Duration forward_timeout = 15s;
constexpr Duration version_timeout = 2s;
constexpr Duration settle_interval = 1s;

static_assert(raw(io::Lane::forward_1) + wire::max_replicas - 2 == raw(io::Lane::MAX));

Result<> check_range(ChunkIndex index, uint64_t offset, uint64_t length) {
  if (index != ChunkIndex::fence && offset + length <= wire::max_chunk_bytes) return {};
  return fail(EINVAL, "{} bytes at {} of chunk {} lie outside any chunk", length, offset,
              raw(index));
}

Result<> verify(const wire::ChunkKey& key, uint32_t offset, const Buffer& data,
                const std::vector<uint32_t>& checksums) {
  if (checksums_match(checksum_salt(key), offset, data.span(), checksums)) return {};
  return fail(EBADMSG, "the data sent for {} fails its checksum", describe(key));
}

}  // namespace

DiskService::DiskService(DiskId disk, chunk::ChunkStore& store, io::Scheduler& scheduler,
                         io::Network& network, const std::vector<wire::ChunkKey>& pending)
    : disk_(disk), store_(store), scheduler_(scheduler), network_(network), replica_(pending) {
  scheduler_.post_after(settle_interval, [this] { tick(); });
}

void DiskService::tick() {
  replica_.on_tick(view());
  carry_out_effects();
  scheduler_.post_after(settle_interval, [this] { tick(); });
}

void DiskService::set_routing(cluster::RoutingPtr routing) {
  routing_ = std::move(routing);
  replica_.on_tick(view());
  carry_out_effects();
}

DiskService::Counters DiskService::counters() const {
  Counters counters = counters_;
  counters.pending_chunks = replica_.unsettled_chunks();
  return counters;
}

void DiskService::read(const wire::ReadItem& item, const wire::GrantT& grant,
                       Callback<chunk::ChunkBytes> done) {
  const Result<> valid = check_range(item.index(), item.offset(), item.length());
  if (!valid) return done(fail(valid.error()));
  continue_read(item, grant, std::nullopt, std::move(done));
}

void DiskService::continue_read(const wire::ReadItem& item, const wire::GrantT& grant,
                                const std::optional<wire::ChunkVersion>& tail_committed,
                                Callback<chunk::ChunkBytes> done) {
  const Result<ReadPlan> plan = decide_read(view(), item, grant, tail_committed);
  if (!plan) return done(fail(plan.error()));
  const wire::ChunkKey key(grant.inode, item.chain(), item.index());

  if (const auto* ask = std::get_if<AskTail>(&*plan)) {
    ++counters_.version_queries;
    wire::VersionRequestT request;
    request.disk = ask->tail.disk();
    request.chain_version = item.chain_version();
    request.key = key;
    return call(ask->tail.node(), io::Lane::control, io::make_call(request, version_timeout),
                io::decoding<wire::VersionReplyT>([this, item, &grant, done = std::move(done)](
                                                      Result<wire::VersionReplyT> reply) mutable {
                  if (!reply) return done(fail_about("cannot ask the tail", reply.error()));
                  continue_read(item, grant, reply->committed, std::move(done));
                }));
  }
  ++counters_.reads;
  const auto* from = std::get_if<ReadFrom>(&*plan);
  if (from == nullptr) return done(chunk::ChunkBytes{});
  counters_.read_bytes += item.length();
  store_.read(key, from->version, item.offset(), item.length(), std::move(done));
}

Result<wire::VersionReplyT> DiskService::version(const wire::VersionRequestT& request) {
  return decide_version(view(), request);
}

void DiskService::write(wire::WriteRequestT request, Buffer data, Callback<> done) {
  const wire::ChunkKey key(request.grant->inode, request.chain, request.index);
  Result<> valid = check_range(request.index, request.offset, data.size());
  if (data.empty() || request.id.client() == ClientId::none) {
    valid = fail(EINVAL, "a write needs data and an id");
  }
  if (valid) valid = verify(key, request.offset, data, request.checksums);
  if (!valid) return done(valid);
  submit(key, Write{std::move(request), std::move(data)}, std::move(done));
}

void DiskService::update(wire::UpdateRequestT request, Buffer data, Callback<> done) {
  const wire::ChunkKey key = request.key;
  const Result<> valid = verify(key, request.offset, data, request.checksums);
  if (!valid) return done(valid);
  submit(key, Update{std::move(request), std::move(data)}, std::move(done));
}

void DiskService::cut(wire::CutRequestT request, Callback<> done) {
  if (request.cuts.size() > wire::max_cuts_per_request) {
    return done(fail(E2BIG, "a request has {} cuts; the limit is {}", request.cuts.size(),
                     wire::max_cuts_per_request));
  }
  // A file of the largest size ends where the fence's chunk would begin.
  for (const wire::Cut& cut : request.cuts) {
    const Result<> valid = check_range(cut.index(), cut.offset(), 0);
    if (!valid && cut.offset() > 0) return done(valid);
  }
  run_cuts({.submit = std::bind_front(&DiskService::submit, this),
            .changing_chunks = std::bind_front(&Replica::changing_chunks, &replica_),
            .catalog = store_},
           std::move(request), std::move(done));
}

void DiskService::submit(const wire::ChunkKey& key, Change change, Callback<> done) {
  replica_.submit(view(), key, std::move(change), std::move(done));
  carry_out_effects();
}

void DiskService::call(NodeId node, io::Lane lane, io::Call call, Callback<io::Reply> done) {
  const wire::NodeRouteT* route = routing_->node(node);
  if (route == nullptr) return done(fail(EREMCHG, "node {} has no address", raw(node)));
  network_.call(route->address, lane, std::move(call), std::move(done));
}

void DiskService::carry_out_effects() {
  if (std::exchange(carrying_out_, true)) return;
  while (std::optional<Effect> effect = replica_.take_effect()) {
    std::visit([&](auto& which) { this->carry_out(std::move(which)); }, *effect);
  }
  carrying_out_ = false;
}

void DiskService::carry_out(effect::Stage stage) {
  const wire::ChunkKey key = stage.mutation.key;
  ++counters_.writes;
  counters_.written_bytes += stage.mutation.data.size();
  store_.stage(std::move(stage.mutation), stage.stage_as, [this, key](Result<> result) {
    replica_.on_staged(view(), key, std::move(result));
    carry_out_effects();
  });
}

void DiskService::carry_out(effect::Forward forward) {
  const auto lane = static_cast<io::Lane>(raw(io::Lane::forward_1) + forward.position - 1);
  call(forward.node, lane,
       io::make_call(forward.update.request, forward_timeout, std::move(forward.update.data)),
       [this, key = forward.update.request.key](Result<io::Reply> reply) {
         replica_.on_forwarded(view(), key, reply ? Result<>() : fail(reply.error()));
         carry_out_effects();
       });
}

void DiskService::carry_out(effect::Load load) {
  if (load.length == 0) return replica_.on_loaded(view(), load.key, chunk::ChunkBytes{});
  store_.read(load.key, load.version, 0, load.length,
              [this, key = load.key](Result<chunk::ChunkBytes> bytes) {
                replica_.on_loaded(view(), key, std::move(bytes));
                carry_out_effects();
              });
}

void DiskService::carry_out(effect::Commit commit) {
  replica_.on_committed(view(), commit.key, store_.commit(commit.key, commit.version));
}

void DiskService::carry_out(effect::Answer answer) { answer.to(std::move(answer.result)); }

}  // namespace spate::chain
