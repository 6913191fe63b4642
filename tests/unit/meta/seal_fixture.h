// A file system with a small dataset, and the steps of sealing it one by one.
#pragma once

#include "meta/sealer.h"
#include "meta/seals.h"
#include "unit/meta/fixture.h"

namespace spate::meta {

class SealTest : public MetaTest {
 protected:
  SealTest() {
    for (const char* path : {"data", "data/set", "data/set/sub", "data/set/empty"})
      must(mkdir(path));
    for (const char* path : {"data/set/a", "data/set/sub/b", "outside"}) {
      must(publish(must(create(path)), 10));
    }
    must(symlink("a", "data/set/link"));
  }

  void TearDown() override { EXPECT_THAT(audit(), ::testing::IsEmpty()); }

  Result<wire::SealReplyT> act(const std::string& path, wire::SealAction action, Epoch epoch = {}) {
    auto request = request_for<wire::SealRequestT>(path);
    if (action > wire::SealAction::begin) request.seal = status(path).seal;
    request.action = action;
    request.epoch = epoch;
    return file_system.serve(request);
  }

  // Of the directory's own seal. Its id is none if there is none.
  wire::SealStatusT status(const std::string& path) {
    const InodeId top = must(stat(path)).id;
    const wire::SealReplyT reply = must(file_system.serve(request_for<wire::SealRequestT>(path)));
    for (const auto& seal : reply.seals) {
      if (seal->top == top) return *seal;
    }
    return {};
  }

  void run_sealer() {
    Sealer sealer(store, clock, truncator, /*batch_entries=*/3);
    while (must(sealer.freeze()) || must(sealer.fence()) || must(sealer.unseal())) {
    }
  }

  // Gives the manifest, with some bytes published.
  Inode write_manifest(const std::string& path) {
    must(act(path, wire::SealAction::write));
    return must(publish(*must(grant(manifest_of(status(path).seal), 1)).inode, 100));
  }

  SealId seal(const std::string& path) {
    must(act(path, wire::SealAction::begin));
    run_sealer();
    const Epoch epoch = write_manifest(path).epoch;
    for (int sent = 0; sent < 2; ++sent) must(act(path, wire::SealAction::commit, epoch));
    EXPECT_EQ(status(path).state, wire::SealState::sealed);
    return status(path).seal;
  }

  void unseal(const std::string& path) {
    must(act(path, wire::SealAction::revoke));
    run_sealer();
    EXPECT_EQ(status(path).seal, SealId::none);
  }

  // Renews a lease that lists the seals.
  wire::LeaseReplyT hold(ClientId holder, std::vector<uint64_t> seals) {
    return must(file_system.serve(
        wire::LeaseRequestT{.client = holder, .renewal = ++renewal, .seals = std::move(seals)}));
  }
};

}  // namespace spate::meta
