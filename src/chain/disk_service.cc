#include "chain/disk_service.h"

#include "chain/cut.h"

namespace spate::chain {
namespace {

constexpr Duration forward_timeout = 15s;
constexpr Duration version_timeout = 2s;
constexpr Duration inventory_timeout = 3s;
constexpr size_t max_inventory_chunks = 512;
constexpr size_t max_mapped_chunks = 256;
constexpr Duration settle_interval = 1s;
constexpr Duration drop_interval = 30s;
constexpr Duration first_scrub_delay = 10min;
// A disk that takes this long over a write holds up its chains, and is better left out.
constexpr Duration hung_disk_timeout = 30s;

// While a replica moves, its chain has one member more.
static_assert(raw(io::Lane::forward_1) + wire::max_replicas - 1 == raw(io::Lane::MAX));

Result<> check_range(ChunkIndex index, uint64_t offset, uint64_t length) {
  if (index != ChunkIndex::fence && offset + length <= wire::max_chunk_bytes) return {};
  return fail(EINVAL, "{} bytes at {} of chunk {} lie outside any chunk", length, offset,
              raw(index));
}

Result<> check_data(const wire::ChunkKey& key, uint32_t offset, const Buffer& data,
                    const std::vector<uint32_t>& checksums) {
  if (checksums_match(checksum_salt(key), offset, data.span(), checksums)) return {};
  return fail(EBADMSG, "the data sent for {} fails its checksum", describe(key));
}

}  // namespace

DiskService::DiskService(DiskId disk, chunk::ChunkStore& store, io::Scheduler& scheduler,
                         io::Network& network, const std::vector<wire::ChunkKey>& pending,
                         DiskOptions options)
    : disk_(disk),
      store_(store),
      scheduler_(scheduler),
      shared_reads_(store),
      peers_(network),
      replica_(pending),
      repairer_({store, std::bind_front(&DiskService::load, this),
                 std::bind_front(&DiskService::submit, this)}),
      resyncer_(resync_ports(), disk, options.resync_bytes_per_s),
      scrub_pacer_(options.scrub_bytes_per_s),
      scrub_(scheduler, store, scrub_plan(options.scrub_interval)),
      dropper_(scheduler, store, drop_plan()) {
  scheduler_.post_after(settle_interval, [this] { tick(); });
  if (options.scrub_interval > 0s) {
    scrub_.schedule(std::min(options.scrub_interval, first_scrub_delay));
  }
}

View DiskService::view() const {
  return {disk_, peers_.routing(), store_, scheduler_.wall_time(), scheduler_.now() < lease_end_};
}

Resyncer::Ports DiskService::resync_ports() {
  return {.scheduler = scheduler_,
          .own_inventory =
              [this](const wire::ChunkKey& from) {
                return inventory_page(store_, from,
                                      replica_.changing_chunks(from, wire::last_key(from.chain())),
                                      max_inventory_chunks);
              },
          .ask =
              [this](NodeId node, const wire::InventoryRequestT& request, auto done) {
                peers_.ask(node, io::Lane::read, request, inventory_timeout, std::move(done));
              },
          .submit = std::bind_front(&DiskService::submit, this)};
}

Patrol::Plan DiskService::scrub_plan(Duration interval) {
  const auto covers = [this](ChainId chain) {
    const Result<Place> place = find_place(peers_.routing(), disk_, chain);
    return place && is_in_sync(place->state);
  };
  const auto visit = [this](const wire::ChunkKey& key, Task done) {
    const Result<chunk::Versions> versions = store_.find(key);
    const uint32_t length = versions && versions->latest() ? versions->latest()->length : 0;
    scheduler_.post_after(scrub_pacer_.reserve(scheduler_.now(), length),
                          [this, key, done = std::move(done)]() mutable {
                            repairer_.verify(key,
                                             [done = std::move(done)](auto) mutable { done(); });
                          });
  };
  return {.covers = covers, .visit = visit, .visits_at_once = 2, .rest = interval};
}

Patrol::Plan DiskService::drop_plan() {
  return {.covers = [this](ChainId chain) { return is_dismissed(peers_.routing(), disk_, chain); },
          .visit =
              [this](const wire::ChunkKey& key, Task done) {
                submit(key, Drop{}, [done = std::move(done)](auto) mutable { done(); });
              },
          .visits_at_once = 256,
          .rest = drop_interval};
}

void DiskService::tick() {
  repairer_.forget_replaced();
  replica_.on_tick(view());
  carry_out_effects();
  scheduler_.post_after(settle_interval, [this] { tick(); });
}

void DiskService::renew(cluster::RoutingPtr routing, TimePoint lease_end) {
  if (lease_end_ != TimePoint::min() && lease_end_ < scheduler_.now()) ++counters_.lapsed_leases;
  lease_end_ = lease_end;
  if (routing->version() == peers_.routing().version()) return;
  peers_.set_routing(std::move(routing));
  replica_.on_tick(view());
  carry_out_effects();
  resyncer_.on_routing(peers_.routing());
  dropper_.schedule(0s);
}

DiskStatus DiskService::status() const {
  DiskStatus status{.routing_version = peers_.routing().version()};
  wire::DiskReportT& report = status.report;
  const chunk::Usage usage = store_.usage();
  report.id = disk_;
  report.capacity_bytes = usage.capacity_bytes;
  report.used_bytes = usage.used_bytes;
  report.fault = store_.fault();
  if (!stages_begun_.empty() && scheduler_.now() - *stages_begun_.begin() > hung_disk_timeout) {
    report.fault = fmt::format("a write has taken over {:g} s", to_seconds(hung_disk_timeout));
  }
  report.chains = store_.chain_usage();
  report.resyncs = resyncer_.reports();
  report.damaged_chunks = repairer_.damaged_chunks();
  status.counters = {{"chunk_reads", counters_.reads},
                     {"chunk_read_bytes", counters_.read_bytes},
                     {"disk_reads", shared_reads_.store_reads()},
                     {"chunk_writes", counters_.writes},
                     {"chunk_written_bytes", counters_.written_bytes},
                     {"version_queries", counters_.version_queries},
                     {"lapsed_leases", counters_.lapsed_leases},
                     {"pending_chunks", replica_.unsettled_chunks()},
                     {"resynced_bytes", resyncer_.sent_bytes()},
                     {"repaired_chunks", repairer_.repaired_chunks()},
                     {"scrubs", scrub_.finished_rounds()}};
  return status;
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
    auto on_answer = [this, item, &grant,
                      done = std::move(done)](Result<wire::VersionReplyT> reply) mutable {
      if (!reply) return done(fail_about("cannot ask the tail", reply.error()));
      continue_read(item, grant, reply->committed, std::move(done));
    };
    return peers_.ask(ask->tail.node(), io::Lane::control, request, version_timeout,
                      std::move(on_answer));
  }
  ++counters_.reads;
  const auto* from = std::get_if<ReadFrom>(&*plan);
  if (from == nullptr) return done(chunk::ChunkBytes{});
  counters_.read_bytes += item.length();
  shared_reads_.read(key, from->version, item.offset(), item.length(),
                     [this, key, done = std::move(done)](Result<chunk::ChunkBytes> bytes) mutable {
                       if (!bytes) repairer_.on_failure(key);
                       done(std::move(bytes));
                     });
}

Result<wire::MapReplyT> DiskService::map(const wire::MapRequestT& request) {
  if (request.first > request.last || request.last == ChunkIndex::fence) {
    return fail(EINVAL, "chunks {} to {} are no part of a file", raw(request.first),
                raw(request.last));
  }
  const size_t limit = request.limit == 0 ? max_mapped_chunks : request.limit;
  return decide_map(view(), request, std::min(limit, max_mapped_chunks));
}

Result<wire::VersionReplyT> DiskService::version(const wire::VersionRequestT& request) {
  return decide_version(view(), request);
}

Result<wire::InventoryReplyT> DiskService::inventory(const wire::InventoryRequestT& request) {
  const ChainId chain = request.from.chain();
  const Place place = SPATE_TRY(find_place(peers_.routing(), disk_, chain, request.chain_version));
  // From here on, a syncing replica must change only by what its predecessor sends.
  if (!is_in_sync(place.state) && replica_.has_older_changes(chain, place.version)) {
    return fail(EAGAIN, "changes from an earlier version of chain {} are under way", raw(chain));
  }
  const size_t limit = request.limit == 0 ? max_inventory_chunks : request.limit;
  return inventory_page(store_, request.from,
                        replica_.changing_chunks(request.from, wire::last_key(chain)),
                        std::min(limit, max_inventory_chunks));
}

void DiskService::fetch(const wire::FetchRequestT& request, size_t room_bytes,
                        Callback<io::Reply> done) {
  const Result<chunk::Versions> versions = store_.find(request.key);
  if (!versions) return done(fail(versions.error()));
  if (versions->latest() == nullptr) return done(fail(ENOENT, "no {}", describe(request.key)));
  const bool is_committed = versions->committed && versions->committed->version == request.version;
  const wire::ChunkVersion version = is_committed ? request.version : versions->latest()->version;
  store_.read(request.key, version, 0, room_bytes,
              [version, done = std::move(done)](Result<chunk::ChunkBytes> bytes) mutable {
                if (!bytes) return done(fail(bytes.error()));
                wire::FetchReplyT reply;
                reply.version = version;
                reply.checksums = std::move(bytes->checksums);
                done(io::Reply{wire::encode(reply), {std::move(bytes->data)}});
              });
}

void DiskService::verify(const wire::VerifyRequestT& request, Callback<wire::VerifyReplyT> done) {
  const Result<Place> place = find_place(peers_.routing(), disk_, request.key.chain());
  if (!place) return done(fail(place.error()));
  repairer_.verify(request.key, [done = std::move(done)](Result<bool> repaired) mutable {
    if (!repaired) return done(fail(repaired.error()));
    wire::VerifyReplyT reply;
    reply.repaired = *repaired;
    done(reply);
  });
}

void DiskService::write(wire::WriteRequestT request, Buffer data, Callback<> done) {
  const wire::ChunkKey key(request.grant->inode, request.chain, request.index);
  Result<> valid = check_range(request.index, request.offset, data.size() + request.punch_bytes);
  if (data.empty() == (request.punch_bytes == 0) || request.id.client() == ClientId::none) {
    valid = fail(EINVAL, "a write needs an id, and either data or a range to punch");
  }
  if (valid) valid = check_data(key, request.offset, data, request.checksums);
  if (!valid) return done(valid);
  submit(key, Write{std::move(request), std::move(data)}, std::move(done));
}

void DiskService::update(wire::UpdateRequestT request, Buffer data, Callback<> done) {
  const wire::ChunkKey key = request.key;
  const Result<> valid = check_data(key, request.offset, data, request.checksums);
  if (!valid && !request.damaged) return done(valid);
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
            .unfinished_chunks = std::bind_front(&Replica::unfinished_chunks, &replica_),
            .catalog = store_},
           std::move(request), std::move(done));
}

void DiskService::submit(const wire::ChunkKey& key, Change change, Callback<> done) {
  replica_.submit(view(), key, std::move(change), std::move(done));
  carry_out_effects();
}

void DiskService::load(const wire::ChunkKey& key, const wire::ChunkHeaderT& header,
                       Callback<Mended> done) {
  load_mended(
      store_, key, header,
      [this, key, version = header.version] { return peers_.holders_of(key, version, disk_); },
      std::move(done));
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
  const bool merges = stage.mutation.keep_bytes > 0;
  ++counters_.writes;
  counters_.written_bytes += stage.mutation.data.size();
  store_.stage(
      std::move(stage.mutation), stage.stage_as,
      [this, key, merges, begun = stages_begun_.insert(scheduler_.now())](Result<> result) {
        stages_begun_.erase(begun);
        // The sender may try again: with this disk left out, or with the chunk repaired.
        const int code = result ? 0 : result.error().code;
        if (code == EIO || code == EBADMSG) {
          const bool may_mend = code == EIO || !repairer_.is_beyond_repair(key);
          if (may_mend) result.error().code = EAGAIN;
        }
        replica_.on_staged(view(), key, std::move(result));
        carry_out_effects();
        if ((code == EIO || code == EBADMSG) && merges) repairer_.on_failure(key);
      });
}

void DiskService::carry_out(effect::Forward forward) {
  const auto lane = static_cast<io::Lane>(raw(io::Lane::forward_1) + forward.position - 1);
  peers_.call(
      forward.node, lane,
      io::make_call(forward.update.request, forward_timeout, std::move(forward.update.data)),
      [this, key = forward.update.request.key](Result<io::Reply> reply) {
        replica_.on_forwarded(view(), key, reply ? Result<>() : fail(reply.error()));
        carry_out_effects();
      });
}

void DiskService::carry_out(effect::Load load) {
  this->load(load.key, load.header, [this, key = load.key](Result<Mended> loaded) {
    const bool needs_repair = !loaded || loaded->changed || loaded->damaged;
    replica_.on_loaded(view(), key, std::move(loaded));
    carry_out_effects();
    if (needs_repair) repairer_.on_failure(key);
  });
}

void DiskService::carry_out(effect::Commit commit) {
  Result<> result = store_.commit(commit.key, commit.version);
  if (!result) result.error().code = EAGAIN;  // The disk has failed, and will be left out.
  replica_.on_committed(view(), commit.key, std::move(result));
}

void DiskService::carry_out(effect::Answer answer) { answer.to(std::move(answer.result)); }

}  // namespace spate::chain
