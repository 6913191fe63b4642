// A file system with a clock and storage nodes that the test controls. SPATE_TEST_STORE chooses its
// engine.
#pragma once

#include <gmock/gmock.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "cluster/stripe.h"
#include "meta/file_system.h"
#include "meta/inodes.h"
#include "meta/reclaimer.h"
#include "support/manual_scheduler.h"
#include "support/results.h"
#include "support/scratch_store.h"

namespace spate::meta {

using testing::fails_with;
using testing::must;

// Can report a commit that succeeded as unknown, and run something just before a commit.
class MeddlingStore final : public kv::Store {
 public:
  explicit MeddlingStore(std::unique_ptr<kv::Store> store) : store_(std::move(store)) {}
  Result<std::unique_ptr<kv::Transaction>> begin() override;

  // Each applies once, to the next commit that writes.
  bool hide_next_commit = false;
  Task before_next_commit;
  std::atomic<int> writing_commits = 0;
  std::atomic<int> point_reads = 0;

 private:
  std::unique_ptr<kv::Store> store_;
};

class FakeCutter final : public Cutter {
 public:
  FailedChains cut(const CutsByChain& cuts) override;

  // These three are for when no other thread is cutting.
  std::set<ChainId> dead;
  // Files whose cuts fail their whole batch.
  std::set<InodeId> damaged;
  CutsByChain made;
  // While it is set, calls wait.
  std::atomic<bool> stalled = false;
  std::atomic<int> calls = 0;

 private:
  std::mutex mutex_;
};

inline wire::PublishRequestT publishing(const Inode& file, uint64_t length) {
  wire::PublishRequestT request;
  request.inode = file.id;
  request.epoch = file.epoch;
  request.length = length;
  return request;
}

class MetaTest : public ::testing::Test {
 protected:
  static constexpr ClientId client{7};

  MetaTest();

  void set_chains(uint32_t count);
  void kill_all_chains();
  std::vector<ChainId> chains_of(const Inode& file) const;
  Epoch epoch_of_now() const;
  size_t count_keys(std::string_view prefix);

  // Runs walks and removals until they have nothing left to do.
  void finish_background_work();
  // The texts of what fsck finds.
  std::vector<std::string> audit();

  // A request by `caller` for a path from the root, with a new id.
  template <class Request>
  Request request_for(std::string path) {
    Request request;
    request.caller = std::make_unique<wire::CallerT>(caller);
    request.at = InodeId::root;
    request.path = std::move(path);
    if constexpr (requires { request.id; }) request.id = wire::RequestId(client, ++sequence);
    return request;
  }

  // `flags` are those of open(2).
  wire::OpenRequestT open_request(std::string path, int flags, uint32_t mode = 0644);
  wire::MakeRequestT mkdir_request(std::string path, uint32_t mode = 0755);
  wire::ChangeRequestT truncate_request(std::string path, uint64_t length);

  Result<wire::OpenReplyT> open(std::string path, int flags, uint32_t mode = 0644);
  Result<Inode> create(std::string path, uint32_t mode = 0644);
  Result<Inode> stat(std::string path, bool follow = true, InodeId at = InodeId::root);
  Result<Inode> mkdir(std::string path, uint32_t mode = 0755);
  Result<Inode> symlink(std::string target, std::string path);
  Result<wire::EmptyT> unlink(std::string path);
  Result<wire::EmptyT> rmdir(std::string path);
  Result<wire::EmptyT> rename(std::string from, std::string to, bool no_replace = false);
  Result<wire::EmptyT> exchange(std::string first, std::string second);
  Result<Inode> link(std::string from, std::string to, InodeId at = InodeId::root);
  Result<Inode> mknod(std::string path, wire::FileKind kind, uint64_t device = 0);
  Result<wire::EmptyT> detach(std::string path);
  Result<wire::InodeReplyT> allocate(const Inode& file, uint64_t length);
  Result<Inode> set_attribute(std::string path, std::string name, std::string value,
                              wire::AttributeChange change = wire::AttributeChange::set);
  Result<wire::EmptyT> set_quota(std::string path, std::optional<uint64_t> max_bytes,
                                 std::optional<uint64_t> max_inodes = {});
  // Of the innermost tree.
  wire::TreeUsageT usage(std::string path);
  Result<wire::ListReplyT> list(InodeId directory, std::string after = "", uint32_t limit = 0);
  Result<Inode> change(std::string path, const std::function<void(wire::ChangeRequestT&)>& fill);
  Result<Inode> truncate(std::string path, uint64_t length);
  Result<wire::OpenReplyT> grant(InodeId file, uint32_t write_reach);
  Result<Inode> publish(const Inode& file, uint64_t length);
  // Sends the whole list, and settles every request so far.
  void renew(ClientId holder, std::vector<uint64_t> open_files = {});

  wire::CallerT caller;
  std::atomic<uint64_t> sequence = 0;
  uint64_t renewal = 0;
  cluster::RoutingPtr routing;
  GetRouting get_routing = [this] { return routing; };

  testing::ScratchStore scratch;
  testing::ManualScheduler clock;
  MeddlingStore store{scratch.open()};
  FakeCutter cutter;
  Truncator truncator{store, clock, cutter, get_routing};
  FileSystem file_system{store, clock, truncator, get_routing};
};

}  // namespace spate::meta
