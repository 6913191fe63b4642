#include "sim/workload.h"

#include "sim/verdict.h"

namespace spate::sim {
namespace {

using Kind = Operation::Kind;

constexpr size_t max_reads_under_way = 4;
constexpr size_t max_writes_under_way = 3;
constexpr Duration grant_life = 1h;

// Memory that is the caller's again once the callback has run, so a sanitizer sees any later use.
struct Lent {
  std::unique_ptr<std::string> bytes;

  Buffer borrow() const { return Buffer::borrow(bytes->data(), bytes->size()); }
  std::string take_back() {
    require(bytes != nullptr, "a callback ran twice");
    return std::move(*std::exchange(bytes, nullptr));
  }
};

}  // namespace

Workload::Workload(World& world, Network& network, Cluster& cluster)
    : world_(world),
      cluster_(cluster),
      write_percent_(world.one_of({20, 30, 45})),
      punch_percent_(world.one_of({0, 15, 35})),
      cut_percent_(world.one_of({3, 8, 20})) {
  clients.emplace_back(world, network, "meta", 3s).on_start = [this] {
    for (File& file : files_) {
      for (const ChainId chain : file.uncut) send_cut(file, chain);
    }
  };
  for (size_t left = 2 + world.below(3); left > 0; --left) {
    clients.emplace_back(world, network, fmt::format("client{}", clients.size()),
                         world.one_of<Duration>({2s, 8s, 30s}));
  }
  for (size_t left = 1 + world.below(3); left > 0; --left) open_files_.push_back(&create_file());
}

Workload::File& Workload::create_file() {
  File& file = files_.emplace_back(InodeId{100 + files_.size()}, Contents(world_));
  const auto& chains = cluster_.routing().message().chains;
  const size_t count = 1 + world_.below(3);
  ChainId chain{};
  for (uint32_t index = 0; index < count; ++index) {
    if (index == 0 || world_.percent(50)) chain = chains[world_.below(chains.size())]->id;
    file.chunks.push_back({{file.inode, chain, ChunkIndex{index}}});
  }
  return file;
}

wire::ChunkKey Workload::burst(Duration spread) {
  File*& slot = open_files_[world_.below(open_files_.size())];
  // For a while, clients go on using a file that has been removed.
  if (slot->removed && world_.percent(50)) slot = &create_file();
  File& file = *slot;
  Chunk& hot = file.chunks[world_.below(file.chunks.size())];
  const auto soon = [&](Task task) {
    ++about_to_begin_;
    world_.after(world_.between(0s, spread), [this, task = std::move(task)]() mutable {
      --about_to_begin_;
      task();
    });
  };
  for (size_t left = 1 + world_.below(16); left > 0; --left) {
    Chunk& chunk = world_.percent(80) ? hot : file.chunks[world_.below(file.chunks.size())];
    soon([this, &file, &chunk] { operate(file, chunk); });
  }
  if (world_.percent(cut_percent_)) {
    soon([this, &file] {
      if (file.removed || !file.uncut.empty()) return;
      if (world_.percent(20)) return remove(file);
      const uint32_t index = world_.below(file.chunks.size());
      cut(file, index, world_.below(cells_per_chunk));
    });
  }
  return hot.key;
}

void Workload::operate(File& file, Chunk& chunk) {
  Client& client = clients[1 + world_.below(clients.size() - 1)];
  if (!client.is_running()) return;
  const bool writes = world_.percent(write_percent_);
  const bool punches = writes && world_.percent(punch_percent_);
  const bool maps = !writes && world_.percent(10);
  const bool whole = world_.percent(writes ? 5 : 60);
  const uint32_t first = whole ? 0 : world_.below(cells_per_chunk);
  const uint32_t count = whole ? cells_per_chunk : 1 + world_.below(punches ? 6 : 3);
  const uint32_t limit = std::min(first + count, cells_per_chunk);
  client.process.post([=, this, &client, &file, &chunk] {
    if (writes && client.writes_under_way < max_writes_under_way) {
      write(client, file, chunk, punches ? Kind::punch : Kind::write, first, limit);
    } else if (!writes && client.reads_under_way < max_reads_under_way) {
      maps ? map(client, file, chunk) : read(client, file, chunk, first, limit);
    }
  });
}

Operation& Workload::begin(Chunk& chunk, Kind kind, uint32_t first, uint32_t limit) {
  world_.trace("{}: operation {} begins", describe(chunk.key), moment_ + 1);
  return chunk.history.emplace_back(kind, ++moment_, Operation::never, first, limit);
}

void Workload::end(const Chunk& chunk, Operation& operation) {
  operation.end = ++moment_;
  world_.note(operation.begin);
  for (const Cell cell : operation.seen) world_.note(cell);
  if (world_.tracing()) world_.trace("{}: {}", describe(chunk.key), describe(operation));
}

client::GrantPtr Workload::make_grant(const File& file, uint32_t write_reach) const {
  auto grant = std::make_shared<wire::GrantT>();
  grant->inode = file.inode;
  grant->epoch = file.epoch;
  grant->expires_s = unix_seconds(clients.front().process.wall_time() + grant_life);
  grant->write_reach = write_reach;
  return grant;
}

void Workload::read(Client& client, File& file, Chunk& chunk, uint32_t first, uint32_t limit) {
  Operation& operation = begin(chunk, Kind::read, first, limit);
  client::GrantPtr grant = file.grants[&client];
  if (!grant || reads_must_succeed_) grant = make_grant(file, 0);
  const uint32_t offset = file.contents.offset_of(first);
  Lent memory{std::make_unique<std::string>(file.contents.offset_of(limit) - offset, '?')};
  const Buffer into = memory.borrow();

  auto done = [this, &client, &file, &chunk, &operation, grant,
               memory = std::move(memory)](Result<size_t> count) mutable {
    const std::string bytes = memory.take_back();
    --client.reads_under_way;
    if (!count) return on_failed_read(client, file, chunk, *grant, count.error());
    const std::optional<Cells> seen =
        file.contents.cells_of(std::string_view(bytes).substr(0, *count), operation.first);
    if (!seen) fail_seed("a read gave bytes that nobody wrote to " + describe(chunk.key));
    operation.seen = *seen;
    end(chunk, operation);
    ++succeeded_;
    world_.count("reads_done");
  };
  ++client.reads_under_way;
  std::vector<client::ChunkRead> reads;
  reads.push_back({grant, chunk.key, offset, into, std::move(done)});
  client.reader->read(std::move(reads));
}

void Workload::on_failed_read(Client& client, File& file, const Chunk& chunk,
                              const wire::GrantT& grant, const Error& error) {
  const bool fenced = error.code == ESTALE && grant.epoch < file.epoch;
  require((fenced || error.code == EIO) && !reads_must_succeed_, "a read of {} failed: {}",
          describe(chunk.key), error.message);
  if (fenced) file.grants.erase(&client);
  world_.count(fenced ? "reads_fenced" : "reads_failed");
}

void Workload::map(Client& client, File& file, Chunk& chunk) {
  Operation& operation = begin(chunk, Kind::map, 0, cells_per_chunk);
  client::GrantPtr grant = file.grants[&client];
  if (!grant) grant = make_grant(file, 0);
  wire::MapRequestT request;
  request.chain = chunk.key.chain();
  request.grant = std::make_unique<wire::GrantT>(*grant);
  request.last = chunk.key.index();

  auto done = [this, &client, &file, &chunk, &operation, grant](Result<wire::MapReplyT> page) {
    --client.reads_under_way;
    if (!page) return on_failed_read(client, file, chunk, *grant, page.error());
    for (uint32_t cell = 0; cell < cells_per_chunk; ++cell) {
      const auto holds_cell = [&](const wire::MappedData& data) {
        return data.index() == chunk.key.index() &&
               data.bytes().offset() <= file.contents.offset_of(cell) &&
               data.bytes().end() >= file.contents.offset_of(cell + 1);
      };
      if (std::ranges::any_of(page->data, holds_cell)) continue;
      operation.seen[cell] = zero_cell;
      world_.count("holes_mapped");
    }
    end(chunk, operation);
    ++succeeded_;
  };
  ++client.reads_under_way;
  client.mapper->map(std::move(request), std::move(done));
}

void Workload::write(Client& client, File& file, Chunk& chunk, Kind kind, uint32_t first,
                     uint32_t limit) {
  Operation& operation = begin(chunk, kind, first, limit);
  operation.written = next_write_++;
  Lent memory{
      std::make_unique<std::string>(file.contents.bytes_of(operation.written, first, limit))};
  const Buffer data = memory.borrow();

  auto done = [this, &client, &file, &chunk, &operation, fenced = file.fenced_epoch(),
               memory = std::move(memory)](Result<Epoch> epoch) mutable {
    memory.take_back();
    --client.writes_under_way;
    if (!epoch) {
      const Error& error = epoch.error();
      world_.trace("write #{} failed: {}", operation.written, error.message);
      require(error.code == EIO || error.code == ENOSPC || (error.code == ENOENT && file.removed),
              "a write to {} failed: {}", describe(chunk.key), error.message);
      return world_.count(error.code == ENOSPC ? "writes_without_room" : "writes_failed");
    }
    if (*epoch < fenced) fail_seed("a write got past the fence of " + describe(chunk.key));
    operation.epoch = raw(*epoch);
    end(chunk, operation);
    ++succeeded_;
    world_.count(operation.kind == Kind::punch ? "punches_done" : "writes_done");
  };
  ++client.writes_under_way;
  client::ChunkWrite change{chunk.key, file.contents.offset_of(first), data,
                            std::bind_front(&Workload::authorize, this, std::ref(client),
                                            std::ref(file), std::ref(operation)),
                            std::move(done)};
  if (kind == Kind::punch) change.punch_bytes = std::exchange(change.data, {}).size();
  client.writer->write(std::move(change));
}

void Workload::authorize(Client& client, File& file, Operation& write,
                         const client::GrantPtr& refused, Callback<client::GrantPtr> done) {
  client::GrantPtr& held = file.grants[&client];
  if (refused) {
    require(refused->epoch < file.epoch, "storage refused a grant of the current epoch");
    if (held == refused) held = nullptr;
  }
  if (!held && file.removed) return done(fail(ENOENT, "the file has been removed"));
  if (!held && !file.uncut.empty()) {
    return client.process.post_after(world_.between(0s, 300ms), [this, &client, &file, &write,
                                                                 done = std::move(done)]() mutable {
      authorize(client, file, write, nullptr, std::move(done));
    });
  }
  if (refused) world_.count("writes_fenced");
  if (!held) held = make_grant(file, file.chunks.size());
  // An attempt that was refused was never applied, so the write has no effect before this one.
  write.begin = ++moment_;
  write.epoch = raw(held->epoch);
  done(held);
}

void Workload::remove(File& file) {
  file.removed = true;
  cut(file, 0, 0);
}

void Workload::cut(File& file, uint32_t index, uint32_t cell) {
  file.epoch = Epoch{raw(file.epoch) + 1};
  file.cut = {file.inode, file.epoch, make_grant(file, 0)->expires_s, ChunkIndex{index},
              file.contents.offset_of(cell)};
  file.cut_operations.clear();
  for (uint32_t i = index; i < file.chunks.size(); ++i) {
    Operation& operation = begin(file.chunks[i], Kind::cut, i == index ? cell : 0, cells_per_chunk);
    operation.epoch = raw(file.epoch);
    file.cut_operations.push_back(&operation);
  }
  for (const Chunk& chunk : file.chunks) file.uncut.insert(chunk.key.chain());
  for (const ChainId chain : file.uncut) send_cut(file, chain);
}

void Workload::send_cut(File& file, ChainId chain) {
  Client& meta = clients.front();
  if (!meta.is_running()) return;  // It sends the cut when it starts.
  meta.process.post_after(world_.between(0s, 5ms), [this, &meta, &file, chain] {
    meta.writer->cut(chain, {file.cut}, [this, &file, chain](Result<> outcome) {
      if (!outcome) {
        world_.trace("a cut of chain {} failed: {}", raw(chain), outcome.error().message);
        return clients.front().process.post_after(200ms,
                                                  [=, this, &file] { send_cut(file, chain); });
      }
      require(file.uncut.erase(chain) == 1, "a callback ran twice");
      if (file.uncut.empty()) finish_cut(file);
    });
  });
}

void Workload::finish_cut(File& file) {
  uint32_t index = raw(file.cut.index());
  for (Operation* operation : file.cut_operations) end(file.chunks[index++], *operation);
  ++succeeded_;
  world_.count(file.removed ? "removals_done" : "truncations_done");
}

bool Workload::is_idle() const {
  const auto is_busy = [](const Client& client) {
    return client.reads_under_way + client.writes_under_way > 0;
  };
  return about_to_begin_ == 0 && std::ranges::none_of(clients, is_busy) &&
         std::ranges::all_of(files_, [](const File& file) { return file.uncut.empty(); });
}

std::set<ChainId> Workload::chains_used() const {
  std::set<ChainId> chains;
  for (const File& file : files_) {
    for (const Chunk& chunk : file.chunks) chains.insert(chunk.key.chain());
  }
  return chains;
}

void Workload::read_everything() {
  reads_must_succeed_ = true;
  for (File& file : files_) {
    for (Chunk& chunk : file.chunks) read(clients.back(), file, chunk, 0, cells_per_chunk);
  }
}

void Workload::remove_everything() {
  for (File& file : files_) {
    if (!file.removed) remove(file);
  }
}

void Workload::check_histories() const {
  for (const File& file : files_) {
    for (const Chunk& chunk : file.chunks) {
      const Result<> checked = check_linearizable({chunk.history.begin(), chunk.history.end()});
      if (checked) continue;
      for (const Operation& operation : chunk.history) world_.trace("  {}", describe(operation));
      fail_seed(
          fmt::format("{} is not linearizable: {}", describe(chunk.key), checked.error().message));
    }
  }
}

}  // namespace spate::sim
