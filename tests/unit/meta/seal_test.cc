// Sealing and unsealing, and what a seal refuses.
#include <fcntl.h>

#include "meta/keys.h"
#include "unit/meta/seal_fixture.h"

namespace spate::meta {
namespace {

using Sealing = SealTest;
using wire::SealAction;
using wire::SealState;

TEST_F(Sealing, EveryChangeIsRefusedByEveryRoute) {
  must(link("data/set/a", "alias"));
  must(mkdir("spare"));
  must(set_attribute("data/set/a", "user.x", "1"));
  seal("data/set");
  const Inode file = must(stat("alias"));

  for (const bool checked : {false, true}) {
    caller.checked = checked;
    const auto is_refused = [](const auto& outcome) {
      return fails_with(outcome, EPERM, "sealed");
    };
    for (const std::string path : {"data/set/a", "data/set/sub/b", "alias"}) {
      EXPECT_TRUE(is_refused(open(path, O_WRONLY)));
      EXPECT_TRUE(is_refused(open(path, O_RDONLY | O_TRUNC)));
      EXPECT_TRUE(is_refused(truncate(path, 10)));
      EXPECT_TRUE(is_refused(unlink(path)));
      EXPECT_TRUE(is_refused(link(path, "new")));
      EXPECT_TRUE(is_refused(rename("outside", path)));
      EXPECT_TRUE(open(path, O_RDONLY | O_CREAT));
    }
    for (const std::string path : {"data/set", "data/set/sub", "data/set/a", "alias"}) {
      EXPECT_TRUE(is_refused(change(path, [](auto& request) { request.mode = 0600; })));
      EXPECT_TRUE(is_refused(change(path, [](auto& request) { request.uid = 5; })));
      EXPECT_TRUE(is_refused(change(path, [](auto& request) { request.mtime_now = true; })));
      EXPECT_TRUE(is_refused(set_attribute(path, "user.y", "2")));
      EXPECT_TRUE(is_refused(set_attribute(path, "trusted.y", "2")));
      EXPECT_TRUE(is_refused(rename(path, "new")));
      EXPECT_TRUE(is_refused(exchange(path, "outside")));
      EXPECT_TRUE(is_refused(exchange("outside", path)));
    }
    for (const std::string path : {"data/set", "data/set/empty"}) {
      EXPECT_TRUE(is_refused(create(path + "/new")));
      EXPECT_TRUE(is_refused(mkdir(path + "/new")));
      EXPECT_TRUE(is_refused(symlink("a", path + "/new")));
      EXPECT_TRUE(is_refused(mknod(path + "/new", wire::FileKind::fifo)));
      EXPECT_TRUE(is_refused(link("outside", path + "/new")));
      EXPECT_TRUE(is_refused(rename("outside", path + "/new")));
      EXPECT_TRUE(is_refused(rename("spare", path)));
      EXPECT_TRUE(is_refused(rmdir(path)));
      EXPECT_TRUE(is_refused(detach(path)));
      auto layout = request_for<wire::SetLayoutRequestT>(path);
      layout.stripe_width = 2;
      EXPECT_TRUE(is_refused(file_system.serve(layout)));
    }
    EXPECT_TRUE(is_refused(unlink("data/set/link")));
    EXPECT_TRUE(is_refused(set_attribute("alias", "user.x", "", wire::AttributeChange::remove)));
    EXPECT_TRUE(is_refused(grant(file.id, 1)));
    EXPECT_TRUE(is_refused(publish(file, 5)));
    EXPECT_TRUE(is_refused(allocate(file, 5)));
  }
  EXPECT_EQ(must(stat("alias")), file);
  EXPECT_TRUE(rename("data", "moved"));
}

TEST_F(Sealing, AWriterFromBeforeIsFencedAndRefusedEvenAfterUnsealing) {
  const Inode before = *must(grant(must(stat("data/set/a")).id, 4)).inode;
  seal("data/set");
  const Inode sealed = must(stat("data/set/a"));
  EXPECT_GT(sealed.epoch, before.epoch);
  EXPECT_GT(sealed.data_version, before.data_version);
  EXPECT_EQ(sealed.mtime_ns, before.mtime_ns);
  for (const ChainId chain : chains_of(before)) {
    EXPECT_TRUE(std::ranges::any_of(cutter.made[chain], [&](const wire::Cut& cut) {
      return cut.inode() == before.id && cut.epoch() == sealed.epoch && cut.offset() == 10;
    }));
  }

  unseal("data/set");
  EXPECT_TRUE(fails_with(publish(before, 20), EPERM));
  const Inode reopened = *must(open("data/set/a", O_WRONLY)).inode;
  EXPECT_THAT(reopened.seals, ::testing::IsEmpty());
  EXPECT_EQ(must(publish(reopened, 20)).length, 20);
  EXPECT_EQ(count_keys("mo"), 1);
  seal("data/set");
  EXPECT_TRUE(fails_with(publish(reopened, 30), EPERM));
  EXPECT_GT(must(stat("data/set/a")).epoch, reopened.epoch);
}

TEST_F(Sealing, WhatIsMadeJustBeforeItsDirectoryFreezesIsSealedToo) {
  must(act("data/set", SealAction::begin));
  store.before_next_commit = [&] { must(create("data/set/sub/late")); };
  run_sealer();
  EXPECT_EQ(status("data/set").inodes, 7);
  EXPECT_TRUE(fails_with(truncate("data/set/sub/late", 0), EPERM));
}

TEST_F(Sealing, ACreateThatIsOvertakenByTheSealIsRefused) {
  store.before_next_commit = [&] { must(act("data/set", SealAction::begin)); };
  EXPECT_TRUE(fails_with(create("data/set/late"), EPERM));
}

TEST_F(Sealing, ItCanBeUndoneAfterAnyStepAndCountsNothingTwice) {
  for (int steps = 0; steps < 6; ++steps) {
    must(act("data/set", SealAction::begin));
    for (int step = 0; step < steps; ++step) {
      store.hide_next_commit = true;
      must(Sealer(store, clock, truncator, 2).freeze());
      ASSERT_THAT(audit(), ::testing::IsEmpty());
    }
    EXPECT_EQ(status("data/set").state, SealState::freezing);
    if (steps == 5) {
      EXPECT_EQ(status("data/set").inodes, 6);
    }
    unseal("data/set");
    for (const char* prefix : {"ms", "mb", "mc", "mt"}) EXPECT_EQ(count_keys(prefix), 0) << prefix;
    EXPECT_TRUE(truncate("data/set/sub/b", 20));
  }
}

TEST_F(Sealing, NoManifestIsWrittenUntilEveryFenceIsUp) {
  kill_all_chains();
  must(act("data/set", SealAction::begin));
  Sealer sealer(store, clock, truncator);
  while (must(sealer.freeze())) {
  }
  EXPECT_TRUE(fails_with(sealer.fence(), EAGAIN));
  EXPECT_EQ(status("data/set").unfenced_files, 2);
  EXPECT_EQ(must(act("data/set", SealAction::write)).seals.at(0)->manifest_epoch, Epoch::first);
  EXPECT_EQ(must(act("data/set", SealAction::commit, Epoch::first)).seals.at(0)->state,
            SealState::freezing);
  cutter.dead.clear();
  run_sealer();
  EXPECT_EQ(status("data/set").state, SealState::frozen);
  EXPECT_EQ(status("data/set").unfenced_files, 0);
}

TEST_F(Sealing, OnlyTheLatestAttemptAtAManifestCanCommit) {
  must(act("data/set", SealAction::begin));
  run_sealer();
  const Inode first = write_manifest("data/set");
  const Inode second = write_manifest("data/set");
  EXPECT_TRUE(fails_with(publish(first, 200), EPERM));
  must(act("data/set", SealAction::commit, first.epoch));
  EXPECT_EQ(hold(client, {raw(first.id)}).revoked_seals.size(), 1);

  for (int sent = 0; sent < 2; ++sent) must(act("data/set", SealAction::commit, second.epoch));
  EXPECT_THAT(hold(client, {raw(first.id)}).revoked_seals, ::testing::IsEmpty());
  EXPECT_EQ(must(act("data/set", SealAction::write)).seals.at(0)->manifest_bytes, 100);
  EXPECT_TRUE(fails_with(grant(first.id, 1), EPERM));
  EXPECT_TRUE(grant(first.id, 0));
}

TEST_F(Sealing, UnsealingWaitsForEveryLeaseThatListsTheSeal) {
  const uint64_t id = raw(seal("data/set"));
  for (const ClientId holder : {ClientId{1}, ClientId{2}}) hold(holder, {id});
  must(act("data/set", SealAction::revoke));
  EXPECT_THAT(hold(ClientId{1}, {id}).revoked_seals, ::testing::ElementsAre(id));
  for (const uint64_t left : {2, 1}) {
    run_sealer();
    EXPECT_EQ(status("data/set").state, SealState::unsealing);
    EXPECT_EQ(status("data/set").clients, left);
    EXPECT_TRUE(fails_with(unlink("data/set/a"), EPERM));
    hold(ClientId{left}, {});
  }
  run_sealer();
  EXPECT_TRUE(unlink("data/set/a"));
}

TEST_F(Sealing, AnInodeStaysImmutableUntilItsLastSealEnds) {
  must(mkdir("other"));
  must(link("data/set/sub/b", "other/b"));
  seal("data/set/sub");
  const Inode first = must(stat("other/b"));
  seal("data/set");
  seal("other");
  const Inode last = must(stat("other/b"));
  EXPECT_EQ(last.seals.size(), 3);
  // The first manifest has these.
  EXPECT_EQ(last.epoch, first.epoch);
  EXPECT_EQ(last.data_version, first.data_version);
  for (const char* top : {"data/set/sub", "other", "data/set"}) {
    EXPECT_TRUE(fails_with(truncate("other/b", 0), EPERM));
    unseal(top);
  }
  EXPECT_TRUE(truncate("other/b", 0));
}

TEST_F(Sealing, AUserCannotFreezeWhatTheyCouldNotWrite) {
  const wire::CallerT user{.uid = 1, .gid = 1, .checked = true};
  caller = user;
  EXPECT_TRUE(fails_with(act("data/set", SealAction::begin), EPERM, "owner"));
  for (const char* path : {"data/set", "data/set/sub", "data/set/empty", "data/set/a"}) {
    must(change(path, [](auto& request) { request.uid = 1; }));
  }
  must(act("data/set", SealAction::begin));
  run_sealer();
  ASSERT_EQ(status("data/set").state, SealState::blocked);
  EXPECT_THAT(status("data/set").obstacle->message, ::testing::HasSubstr("/data/set/sub/b"));

  must(change("data/set/sub/b", [](auto& request) { request.mode = 0666; }));
  seal("data/set");
  caller.uid = 2;
  EXPECT_TRUE(fails_with(act("data/set", SealAction::revoke), EPERM, "owner"));
}

class DeepSealing : public SealTest {
 protected:
  // Moves what an entry of the root holds down a path that no stored value has room for.
  void bury(const std::string& name) {
    for (size_t bytes = 0; bytes < kv::max_value_bytes; bytes += wire::max_name_bytes) {
      must(mkdir("above"));
      must(rename(name, "above/" + std::string(wire::max_name_bytes, 'x')));
      must(rename("above", name));
    }
  }
};

TEST_F(DeepSealing, ATreeCanBeUnsealedAtAnyDepth) {
  const std::array tops{"data/set/sub", "data/set"};
  std::vector<wire::SealStatusT> seals;
  for (const char* top : tops) {
    seal(top);
    seals.push_back(status(top));
  }
  bury("data");
  for (const wire::SealStatusT& sealed : seals) {
    auto request = request_for<wire::SealRequestT>("");
    request.at = sealed.top;
    request.action = SealAction::revoke;
    request.seal = sealed.seal;
    const wire::SealReplyT reply = must(file_system.serve(request));
    EXPECT_THAT(reply.seals.back()->path, ::testing::EndsWith("xx/set"));
  }
  run_sealer();
  EXPECT_EQ(count_keys("ms"), 0);
}

TEST_F(DeepSealing, AnObstacleIsNamedAtAnyDepth) {
  must(change("", [](auto& request) { request.mode = 0777; }));
  must(change("data", [](auto& request) { request.uid = 1; }));
  caller = {.uid = 1, .gid = 1};
  bury("data");
  must(act("data", SealAction::begin));
  run_sealer();
  ASSERT_EQ(status("data").state, SealState::blocked);
  EXPECT_THAT(status("data").obstacle->message, ::testing::HasSubstr("xx/set: it belongs to"));
}

TEST_F(Sealing, ATreeCanBeUnsealedWhenItsManifestsInodeIsDamagedOrLost) {
  for (const bool is_lost : {false, true}) {
    const std::string key = keys::inode(manifest_of(seal("data/set")));
    const std::string sound = *must(must(store.begin())->get(key, kv::Read::snapshot));
    const auto store_inode = [&](const std::optional<std::string>& value) {
      const auto transaction = must(store.begin());
      value ? transaction->set(key, *value) : transaction->clear(key);
      must(transaction->commit());
    };
    store_inode(is_lost ? std::nullopt : std::optional<std::string>("damage"));
    EXPECT_EQ(status("data/set").manifest_bytes, 0);
    unseal("data/set");
    EXPECT_TRUE(truncate("data/set/a", 10));
    store_inode(sound);
  }
}

TEST_F(Sealing, RemovingAnAncestorLeavesTheTreeAndItsOtherNames) {
  must(create("data/junk"));
  must(link("data/set/a", "data/alias"));
  seal("data/set");
  const Inode top = must(stat("data/set"));
  must(detach("data"));
  finish_background_work();
  EXPECT_TRUE(fails_with(stat("data/junk"), ENOENT));
  EXPECT_EQ(must(stat("data/set")), top);
  EXPECT_EQ(must(stat("data/alias")).links, 2);
}

TEST_F(Sealing, ADetachedDirectoryIsNotPutBackIntoATreeSealedSince) {
  seal("data/set/sub");
  must(detach("data/set"));
  seal("data");
  finish_background_work();
  EXPECT_TRUE(fails_with(stat("data/set"), ENOENT));
  EXPECT_TRUE(stat("lost+found/set/sub/b"));
}

TEST_F(Sealing, QuotasCountASealedTreeButNotItsManifest) {
  const wire::TreeUsageT before = usage("");
  seal("data/set");
  EXPECT_EQ(usage(""), before);
  must(set_quota("data/set", 5));
  finish_background_work();
  EXPECT_EQ(usage("data/set").bytes, 20);
  EXPECT_TRUE(fails_with(unlink("data/set/sub/b"), EPERM));
}

TEST_F(Sealing, TheFirstSealRaisesTheFormat) {
  const auto format = [&] {
    return must(read_record<wire::NamespaceFormatT>(*must(store.begin()), keys::format(), "it"));
  };
  EXPECT_TRUE(fails_with(act("outside", SealAction::begin), ENOTDIR));
  EXPECT_EQ(format(), wire::NamespaceFormatT{.version = 1});
  must(act("data/set", SealAction::begin));
  EXPECT_EQ(format(), wire::NamespaceFormatT{.version = 2});
  EXPECT_TRUE(check_format(store));
}

TEST_F(Sealing, FsckFindsALostTagAndAMissingFence) {
  const SealId id = seal("data/set");
  const auto flaws_with = [&](InodeId victim, const std::function<void(Inode&)>& damage) {
    const auto save = [&](const Inode& inode) {
      const auto transaction = must(store.begin());
      Inodes(*transaction, clock.wall_time()).save_bookkeeping(inode);
      must(transaction->commit());
    };
    const Inode sound = must(stat("", false, victim));
    Inode damaged = sound;
    damage(damaged);
    save(damaged);
    std::vector<std::string> flaws = audit();
    save(sound);
    return flaws;
  };
  const auto says = [](const char* text) {
    return ::testing::ElementsAre(::testing::HasSubstr(text));
  };
  const auto untag = [](Inode& inode) { inode.seals.clear(); };
  const InodeId file = must(stat("data/set/a")).id;
  EXPECT_THAT(flaws_with(file, untag), says("lacks seal"));
  EXPECT_THAT(flaws_with(file, [](Inode& inode) { inode.sealed_epoch = {}; }),
              says("not shut out"));
  EXPECT_THAT(flaws_with(must(stat("data/set")).id, untag), says("as its top"));
  EXPECT_THAT(flaws_with(manifest_of(id), untag), says("its manifest disagree"));
}

}  // namespace
}  // namespace spate::meta
