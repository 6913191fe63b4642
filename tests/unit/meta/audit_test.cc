#include "base/random.h"
#include "meta/keys.h"
#include "meta/namespace_check.h"
#include "meta/records.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

// Runs something between any two pages of a check.
class InterruptedAuditor final : public Auditor {
 public:
  explicit InterruptedAuditor(std::unique_ptr<Auditor> real) : real_(std::move(real)) {}

  Result<wire::AuditReplyT> serve(const wire::AuditRequestT& r) override { return pass(r); }
  Result<wire::LinksReplyT> serve(const wire::LinksRequestT& r) override { return pass(r); }
  Result<wire::NamesReplyT> serve(const wire::NamesRequestT& r) override { return pass(r); }
  Result<wire::InspectReplyT> serve(const wire::InspectRequestT& r) override { return pass(r); }

  Task meanwhile = [] {};

 private:
  template <class Request>
  Result<wire::ReplyTo<Request>> pass(const Request& request) {
    meanwhile();
    return real_->serve(request);
  }

  std::unique_ptr<Auditor> real_;
};

class AuditTest : public MetaTest {
 protected:
  // Each as "path: text". The pages and slices are tiny, so that every check spans several.
  std::vector<std::string> flaws() {
    std::vector<wire::FlawT> found;
    std::set<InodeId> inodes;
    const auto on_flaw = [&](wire::FlawT flaw) {
      inodes.insert(flaw.inode);
      found.push_back(std::move(flaw));
    };
    must(check_namespace(auditor_, {.on_flaw = on_flaw, .slice_inodes = 3}));
    auto paths = must(find_paths(auditor_, inodes));
    std::vector<std::string> lines;
    lines.reserve(found.size());
    for (const wire::FlawT& flaw : found) {
      lines.push_back(paths[flaw.inode] + (flaw.name.empty() ? "" : "/" + flaw.name) + ": " +
                      flaw.text);
    }
    return lines;
  }

  void plant(const std::function<void(kv::Transaction&)>& damage) {
    must(kv::run_transaction(store, [&](kv::Transaction& transaction) -> Result<> {
      damage(transaction);
      return {};
    }));
  }
  void set(const std::string& key, const std::string& value) {
    plant([&](kv::Transaction& transaction) { transaction.set(key, value); });
  }
  void clear(const std::string& key) {
    plant([&](kv::Transaction& transaction) { transaction.clear(key); });
  }
  void add(const std::string& key, int64_t delta) {
    plant([&](kv::Transaction& transaction) { transaction.add(key, delta); });
  }
  void save(const Inode& inode) { set(keys::inode(inode.id), wire::encode_record(inode)); }
  void enter(const Inode& directory, std::string_view name, const Inode& child) {
    set(keys::entry(directory.id, name),
        wire::encode_record(wire::DirectoryEntryT{.inode = child.id}));
  }

  InterruptedAuditor auditor_{make_auditor(store, get_routing, /*page_records=*/3)};
  Inode top_ = must(mkdir("top"));
  Inode sub_ = must(mkdir("top/sub"));
  Inode file_ = must(create("top/sub/file"));
};

TEST_F(AuditTest, FindsNothingWrongWithOrphansCutsAndRemovalsUnderWay) {
  must(symlink("nowhere", "top/link"));
  must(create("removed"));
  must(unlink("removed"));
  kill_all_chains();
  Reclaimer reclaimer(store, clock, cutter, get_routing);
  for (int step = 0; step < 4; ++step) {
    renew(client);
    reclaimer.step();
  }
  must(create("orphan"));
  must(unlink("orphan"));
  EXPECT_FALSE(truncate("top/sub/file", 0));
  for (const char* queue : {"mr", "mo", "mt"}) ASSERT_EQ(count_keys(queue), 1U) << queue;
  EXPECT_THAT(flaws(), IsEmpty());
}

TEST_F(AuditTest, RaisesNoFalseAlarmWhileNamesMoveBetweenItsPages) {
  std::vector<std::string> paths;
  for (int i = 0; i < 8; ++i) {
    paths.push_back(fmt::format("{}", i));
    must(i % 2 == 0 ? mkdir(paths.back()) : create(paths.back()));
  }
  Random random(1);
  int moves = 0;
  auditor_.meanwhile = [&] {
    clock.advance(1ms);
    std::string& path = paths[random.below(paths.size())];
    const std::string target =
        fmt::format("{}{}", std::array{"n", "top/n", "top/sub/n"}[random.below(3)], ++moves);
    must(rename(std::exchange(path, target), target));
    renew(client);
  };
  for (int round = 0; round < 3; ++round) EXPECT_THAT(flaws(), IsEmpty());
}

TEST_F(AuditTest, FindsAnEntryWithoutItsInode) {
  clear(keys::inode(file_.id));
  EXPECT_THAT(flaws(),
              ElementsAre(fmt::format("/top/sub/file: inode {}: it is missing", raw(file_.id))));
}

TEST_F(AuditTest, FindsInodesThatNothingReaches) {
  const Inode orphan = must(create("orphan"));
  must(unlink("orphan"));
  clear(keys::orphan(orphan.id));
  clear(keys::entry(sub_.id, "file"));
  EXPECT_THAT(flaws(), UnorderedElementsAre(HasSubstr("no entry or orphan record reaches it"),
                                            HasSubstr("never be reclaimed")));
}

TEST_F(AuditTest, FindsWrongCountsAndAWrongParent) {
  file_.links = 2;
  save(file_);
  sub_.parent = InodeId::root;
  save(sub_);
  set(keys::subdirectories(top_.id), kv::encode_counter(5));
  EXPECT_THAT(flaws(), UnorderedElementsAre("/top/sub/file: it has 1 names, but should have 2",
                                            "/top: it has 1 subdirectories, but counts 5",
                                            HasSubstr("/top/sub: it gives inode 1 as its parent")));
}

TEST_F(AuditTest, FindsALoopWhoseParentsAndCountsAreAllRight) {
  clear(keys::entry(InodeId::root, "top"));
  clear(keys::subdirectories(InodeId::root));
  enter(sub_, "top", top_);
  set(keys::subdirectories(sub_.id), kv::encode_counter(1));
  top_.parent = sub_.id;
  save(top_);
  EXPECT_THAT(flaws(), ElementsAre(HasSubstr("own ancestor"), HasSubstr("own ancestor")));
}

TEST_F(AuditTest, NamesWhatItCanBelowALostDirectory) {
  clear(keys::inode(top_.id));
  EXPECT_THAT(flaws(), Contains("<lost>/sub: the directory that holds it is missing or damaged"));
}

TEST_F(AuditTest, FindsUnreadableRecordsAndGoesOn) {
  set(keys::inode(file_.id), "not a record");
  set(keys::entry(top_.id, "junk"), "not a record");
  set(keys::modified(sub_.id), "x");
  set(keys::lease(client), "not a record");
  EXPECT_THAT(flaws(), UnorderedElementsAre(
                           HasSubstr("/top/sub/file: inode"), HasSubstr("the inode at place"),
                           "/top/junk: its entry fails its checksum",
                           "/top/sub: one of its counters is unreadable", HasSubstr("lease")));
}

TEST_F(AuditTest, FindsImpossibleLayouts) {
  file_.layout.mutate_table_size(99);
  save(file_);
  top_.layout.mutate_chunk_bytes(1000);
  save(top_);
  EXPECT_THAT(flaws(), UnorderedElementsAre(HasSubstr("/top/sub/file: routing"),
                                            HasSubstr("/top: impossible layout")));
}

TEST_F(AuditTest, FindsALiveFileInAQueue) {
  set(keys::orphan(file_.id), "");
  set(keys::intent(file_.id), "");
  set(keys::removal(ChainId{1}, file_.id), wire::encode_record(wire::PendingRemovalT{}));
  EXPECT_THAT(flaws(), UnorderedElementsAre(HasSubstr("as an orphan"), HasSubstr("truncation"),
                                            HasSubstr("queued for removal")));
}

TEST_F(AuditTest, FindsExtendedAttributesThatTheirInodesDoNotCount) {
  must(set_attribute("top", "user.a", "value"));
  const std::string record = wire::encode_record(wire::AttributeRecordT{});
  set(keys::attribute(top_.id, "junk"), record);
  set(keys::attribute(sub_.id, "user.a"), record);
  set(keys::attribute(InodeId{99}, "user.a"), record);
  EXPECT_THAT(flaws(), UnorderedElementsAre(HasSubstr("/top: its extended attributes take 17"),
                                            HasSubstr("impossible name"), HasSubstr("counts none"),
                                            HasSubstr("has no inode")));
}

TEST_F(AuditTest, ChecksEveryInodeWhenAttributesCutAPageShort) {
  for (int i = 0; i < 12; ++i) {
    const std::string path = std::to_string(i);
    must(create(path));
    for (int j = 0; j < 15; ++j) {
      must(set_attribute(path, fmt::format("user.{}", j), std::string(64 * kib, 'v')));
    }
  }
  EXPECT_FALSE(must(make_auditor(store, get_routing)->serve(wire::AuditRequestT{})).next.empty());
  add(keys::tree_inodes(InodeId::root), 1);
  EXPECT_THAT(audit(), ElementsAre(HasSubstr("in 16 inodes, but counts 0 in 17")));
}

TEST_F(AuditTest, FindsAWrongNameParentAndAllocation) {
  sub_.name = "other";
  save(sub_);
  file_.parent = InodeId{99};
  file_.allocated_bytes = 1;
  save(file_);
  EXPECT_THAT(flaws(), UnorderedElementsAre(HasSubstr("another name"), HasSubstr("inode 99"),
                                            HasSubstr("1 bytes of space")));
}

TEST_F(AuditTest, FindsWrongUsage) {
  must(publish(file_, 10));
  must(set_quota("top", 100));
  EXPECT_THAT(flaws(), IsEmpty());
  finish_background_work();
  add(keys::tree_bytes(top_.id), 1);
  EXPECT_THAT(flaws(),
              ElementsAre("/top: its tree holds 10 bytes in 3 inodes, but counts 11 in 3"));
}

TEST_F(AuditTest, RaisesNoFalseAlarmAboutUsageWhileFilesComeAndGo) {
  int made = 0;
  must(mknod("0", wire::FileKind::fifo));
  auditor_.meanwhile = [&] {
    clock.advance(1ms);
    must(unlink(std::to_string(made)));
    must(mknod(std::to_string(++made), wire::FileKind::fifo));
    renew(client);
  };
  for (int round = 0; round < 10; ++round) EXPECT_THAT(flaws(), IsEmpty());
}

TEST_F(AuditTest, FindsALostWalkAndStrayRecordsOfTrees) {
  must(set_quota("top", 100));
  clear(keys::walk(top_.id, top_.id));
  set(keys::walk(top_.id, file_.id), wire::encode_record(wire::DirectoryCursorT{}));
  set(keys::ended_tree(top_.id), "");
  set(keys::tree(sub_.id), wire::encode_record(wire::TreeRecordT{.parent = top_.id}));
  set(keys::tree_bytes(file_.id), kv::encode_counter(1));
  EXPECT_THAT(flaws(),
              UnorderedElementsAre(HasSubstr("/top/sub: it is in tree 1, but"),
                                   HasSubstr("queued for a walk"), HasSubstr("has not ended"),
                                   HasSubstr("as its top"), HasSubstr("has no tree")));
}

TEST_F(AuditTest, FindsATagWithoutItsTree) {
  must(set_quota("top/sub", 100));
  finish_background_work();
  clear(keys::tree(sub_.id));
  EXPECT_THAT(flaws(), Contains(fmt::format("/top/sub/file: tree {} has no record", raw(sub_.id))));
}

TEST_F(AuditTest, FindsADetachedDirectoryThatNothingWillRemove) {
  must(detach("top"));
  EXPECT_THAT(flaws(), IsEmpty());
  clear(keys::removal_level(top_.id, 1));
  EXPECT_THAT(flaws(), ElementsAre(HasSubstr("level 1 of its removal is missing")));
  clear(keys::detachment(top_.id));
  set(keys::removal_level(top_.id, 1), wire::encode_record(wire::RemovalLevelT{}));
  EXPECT_THAT(flaws(),
              UnorderedElementsAre(HasSubstr("not queued for removal"), HasSubstr("none is queued"),
                                   HasSubstr("count of detached directories")));
}

TEST_F(AuditTest, RefusesACursorOutsideItsScanAndTooManyInodes) {
  EXPECT_TRUE(fails_with(auditor_.serve(wire::AuditRequestT{.from = "c"}), EINVAL));
  const wire::InspectRequestT many{.inodes = std::vector<uint64_t>(wire::max_audit_inodes + 1)};
  EXPECT_TRUE(fails_with(auditor_.serve(many), EINVAL));
}

}  // namespace
}  // namespace spate::meta
