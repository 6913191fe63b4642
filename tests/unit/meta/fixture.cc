#include "unit/meta/fixture.h"

#include <fcntl.h>

#include <algorithm>

#include "meta/namespace_check.h"
#include "meta/remover.h"
#include "meta/tree_walker.h"

namespace spate::meta {
namespace {

class MeddledTransaction final : public kv::Transaction {
 public:
  MeddledTransaction(MeddlingStore& store, std::unique_ptr<kv::Transaction> real)
      : store_(store), real_(std::move(real)) {}

  Result<std::optional<std::string>> get(std::string_view key, kv::Read read) override {
    // A remote engine answers a repeated read from memory.
    if (!is_remote() || keys_read_.emplace(key).second) ++store_.point_reads;
    return real_->get(key, read);
  }
  Result<std::vector<kv::KeyValue>> get_range(const kv::KeyRange& range, size_t limit,
                                              kv::Read read) override {
    return real_->get_range(range, limit, read);
  }
  bool is_remote() const override { return real_->is_remote(); }
  void prefetch(std::string_view key) override { real_->prefetch(key); }
  void set(std::string_view key, std::string_view value) override { writer().set(key, value); }
  void clear(std::string_view key) override { writer().clear(key); }
  void clear_range(const kv::KeyRange& range) override { writer().clear_range(range); }
  void add(std::string_view key, int64_t delta) override { writer().add(key, delta); }
  void max(std::string_view key, uint64_t value) override { writer().max(key, value); }

  Result<> commit() override {
    if (!has_written_) return real_->commit();
    if (store_.before_next_commit) std::exchange(store_.before_next_commit, nullptr)();
    ++store_.writing_commits;
    SPATE_TRY(real_->commit());
    if (!store_.hide_next_commit) return {};
    store_.hide_next_commit = false;
    return fail(EINPROGRESS, "the commit's outcome is unknown");
  }

 private:
  kv::Transaction& writer() {
    has_written_ = true;
    return *real_;
  }

  MeddlingStore& store_;
  std::unique_ptr<kv::Transaction> real_;
  bool has_written_ = false;
  std::set<std::string> keys_read_;
};

template <class Reply>
Result<Inode> inode_of(Result<Reply> reply) {
  if (!reply) return fail(reply.error());
  return *reply->inode;
}

}  // namespace

Result<std::unique_ptr<kv::Transaction>> MeddlingStore::begin() {
  return std::make_unique<MeddledTransaction>(*this, SPATE_TRY(store_->begin()));
}

FailedChains FakeCutter::cut(const CutsByChain& cuts) {
  ++calls;
  stalled.wait(true);
  const std::lock_guard lock(mutex_);
  FailedChains failures;
  for (const auto& [chain, batch] : cuts) {
    EXPECT_LE(batch.size(), wire::max_cuts_per_request);
    if (dead.contains(chain)) {
      failures[chain] = {ETIMEDOUT, "no answer"};
    } else if (std::ranges::any_of(
                   batch, [&](const wire::Cut& cut) { return damaged.contains(cut.inode()); })) {
      failures[chain] = {EIO, "a damaged block"};
    } else {
      made[chain].insert(made[chain].end(), batch.begin(), batch.end());
    }
  }
  return failures;
}

MetaTest::MetaTest() {
  set_chains(4);
  must(prepare_store(store, clock.wall_time(), 0, 0));
}

void MetaTest::set_chains(uint32_t count) {
  auto table = std::make_unique<wire::ChainTableT>();
  table->id = ChainTableId::standard;
  for (uint32_t i = 1; i <= count; ++i) table->chains.push_back(ChainId{i});
  wire::RoutingT message;
  message.tables.push_back(std::move(table));
  routing = std::make_shared<cluster::Routing>(std::move(message));
}

void MetaTest::kill_all_chains() {
  const std::vector<ChainId>& chains = routing->table(ChainTableId::standard)->chains;
  cutter.dead.insert(chains.begin(), chains.end());
}

std::vector<ChainId> MetaTest::chains_of(const Inode& file) const {
  return must(cluster::stripe_chains(file.layout, *routing));
}

Epoch MetaTest::epoch_of_now() const {
  return Epoch{static_cast<uint64_t>(clock.wall_time().time_since_epoch() / 1us)};
}

size_t MetaTest::count_keys(std::string_view prefix) {
  const auto range = kv::KeyRange::with_prefix(prefix);
  return must(must(store.begin())->get_range(range, SIZE_MAX, kv::Read::snapshot)).size();
}

void MetaTest::finish_background_work() {
  TreeWalker walker(store, clock);
  Remover remover(store, clock);
  for (int step = 0; step < 10'000; ++step) {
    must(remover.step());
    must(walker.step());
    if (count_keys("mw") + count_keys("mx") == 0) return;
  }
  ADD_FAILURE() << "the background work does not end";
}

std::vector<std::string> MetaTest::audit() {
  std::vector<std::string> texts;
  const auto on_flaw = [&](wire::FlawT flaw) { texts.push_back(std::move(flaw.text)); };
  must(check_namespace(*make_auditor(store, get_routing), {.on_flaw = on_flaw}));
  return texts;
}

wire::OpenRequestT MetaTest::open_request(std::string path, int flags, uint32_t mode) {
  auto request = request_for<wire::OpenRequestT>(std::move(path));
  request.read = (flags & O_ACCMODE) != O_WRONLY;
  request.write = (flags & O_ACCMODE) != O_RDONLY;
  request.create = (flags & O_CREAT) != 0;
  request.exclusive = (flags & O_EXCL) != 0;
  request.truncate = (flags & O_TRUNC) != 0;
  request.mode = mode;
  return request;
}

wire::MakeRequestT MetaTest::mkdir_request(std::string path, uint32_t mode) {
  auto request = request_for<wire::MakeRequestT>(std::move(path));
  request.kind = wire::FileKind::directory;
  request.mode = mode;
  return request;
}

wire::ChangeRequestT MetaTest::truncate_request(std::string path, uint64_t length) {
  auto request = request_for<wire::ChangeRequestT>(std::move(path));
  request.length = length;
  return request;
}

Result<wire::OpenReplyT> MetaTest::open(std::string path, int flags, uint32_t mode) {
  return file_system.serve(open_request(std::move(path), flags, mode));
}

Result<Inode> MetaTest::create(std::string path, uint32_t mode) {
  return inode_of(open(std::move(path), O_WRONLY | O_CREAT | O_EXCL, mode));
}

Result<Inode> MetaTest::stat(std::string path, bool follow, InodeId at) {
  auto request = request_for<wire::StatRequestT>(std::move(path));
  request.follow = follow;
  request.at = at;
  return inode_of(file_system.serve(request));
}

Result<Inode> MetaTest::mkdir(std::string path, uint32_t mode) {
  return inode_of(file_system.serve(mkdir_request(std::move(path), mode)));
}

Result<Inode> MetaTest::symlink(std::string target, std::string path) {
  auto request = request_for<wire::MakeRequestT>(std::move(path));
  request.kind = wire::FileKind::symlink;
  request.symlink_target = std::move(target);
  return inode_of(file_system.serve(request));
}

Result<wire::EmptyT> MetaTest::unlink(std::string path) {
  return file_system.serve(request_for<wire::RemoveRequestT>(std::move(path)));
}

Result<wire::EmptyT> MetaTest::rmdir(std::string path) {
  auto request = request_for<wire::RemoveRequestT>(std::move(path));
  request.directory = true;
  return file_system.serve(request);
}

Result<wire::EmptyT> MetaTest::rename(std::string from, std::string to, bool no_replace) {
  auto request = request_for<wire::RenameRequestT>(std::move(from));
  request.new_at = InodeId::root;
  request.new_path = std::move(to);
  request.no_replace = no_replace;
  return file_system.serve(request);
}

Result<wire::EmptyT> MetaTest::exchange(std::string first, std::string second) {
  auto request = request_for<wire::RenameRequestT>(std::move(first));
  request.new_at = InodeId::root;
  request.new_path = std::move(second);
  request.exchange = true;
  return file_system.serve(request);
}

Result<Inode> MetaTest::link(std::string from, std::string to, InodeId at) {
  auto request = request_for<wire::LinkRequestT>(std::move(from));
  request.at = at;
  request.new_at = InodeId::root;
  request.new_path = std::move(to);
  return inode_of(file_system.serve(request));
}

Result<Inode> MetaTest::mknod(std::string path, wire::FileKind kind, uint64_t device) {
  auto request = request_for<wire::MakeRequestT>(std::move(path));
  request.kind = kind;
  request.mode = 0666;
  request.device = device;
  return inode_of(file_system.serve(request));
}

Result<wire::EmptyT> MetaTest::detach(std::string path) {
  return file_system.serve(request_for<wire::DetachRequestT>(std::move(path)));
}

Result<wire::InodeReplyT> MetaTest::allocate(const Inode& file, uint64_t length) {
  wire::AllocateRequestT request;
  request.inode = file.id;
  request.length = length;
  return file_system.serve(request);
}

Result<Inode> MetaTest::set_attribute(std::string path, std::string name, std::string value,
                                      wire::AttributeChange change) {
  auto request = request_for<wire::SetAttributeRequestT>(std::move(path));
  request.change = change;
  request.name = std::move(name);
  request.value = std::move(value);
  return inode_of(file_system.serve(request));
}

Result<wire::EmptyT> MetaTest::set_quota(std::string path, std::optional<uint64_t> max_bytes,
                                         std::optional<uint64_t> max_inodes) {
  auto request = request_for<wire::SetQuotaRequestT>(std::move(path));
  request.max_bytes = max_bytes;
  request.max_inodes = max_inodes;
  return file_system.serve(request);
}

wire::TreeUsageT MetaTest::usage(std::string path) {
  return *must(file_system.serve(request_for<wire::UsageRequestT>(std::move(path)))).trees.at(0);
}

Result<wire::ListReplyT> MetaTest::list(InodeId directory, std::string after, uint32_t limit) {
  wire::ListRequestT request;
  request.caller = std::make_unique<wire::CallerT>(caller);
  request.directory = directory;
  request.after = std::move(after);
  request.limit = limit;
  return file_system.serve(request);
}

Result<Inode> MetaTest::change(std::string path,
                               const std::function<void(wire::ChangeRequestT&)>& fill) {
  auto request = request_for<wire::ChangeRequestT>(std::move(path));
  fill(request);
  return inode_of(file_system.serve(request));
}

Result<Inode> MetaTest::truncate(std::string path, uint64_t length) {
  return inode_of(file_system.serve(truncate_request(std::move(path), length)));
}

Result<wire::OpenReplyT> MetaTest::grant(InodeId file, uint32_t write_reach) {
  wire::GrantRequestT request;
  request.inode = file;
  request.write_reach = write_reach;
  return file_system.serve(request);
}

Result<Inode> MetaTest::publish(const Inode& file, uint64_t length) {
  return inode_of(file_system.serve(publishing(file, length)));
}

void MetaTest::renew(ClientId holder, std::vector<uint64_t> open_files) {
  must(file_system.serve(wire::LeaseRequestT{.client = holder,
                                             .renewal = ++renewal,
                                             .settled_below = sequence + 1,
                                             .open_files = std::move(open_files)}));
}

}  // namespace spate::meta
