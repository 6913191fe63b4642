// Stats and read-only opens in batches.
#include "meta/lookups.h"

#include <fcntl.h>

#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class BatchedLookups : public MetaTest {
 protected:
  wire::LookupT& add() { return *batch.lookups.emplace_back(std::make_unique<wire::LookupT>()); }

  void add_stat(std::string path) {
    add().stat =
        std::make_unique<wire::StatRequestT>(request_for<wire::StatRequestT>(std::move(path)));
  }

  void add_open(std::string path, int flags = O_RDONLY) {
    add().open = std::make_unique<wire::OpenRequestT>(open_request(std::move(path), flags));
  }

  wire::LookupsRequestT batch;
};

TEST_F(BatchedLookups, SucceedOrFailOneByOneAsSingleRequestsDo) {
  must(mkdir("private", 0700));
  const Inode file = must(create("private/file"));
  add_open("private/file");
  add_stat("private");
  add_stat("private/absent");
  const Error absent = stat("private/absent").error();
  caller.uid = 1000;
  add_open("private/file");
  const Error forbidden = open("private/file", O_RDONLY).error();

  const auto outcomes = must(file_system.serve(batch)).outcomes;
  ASSERT_EQ(outcomes.size(), 4);
  EXPECT_EQ(*outcomes[0]->inode, file);
  EXPECT_EQ(outcomes[0]->grant->write_reach, 0);
  EXPECT_EQ(*outcomes[1]->inode, must(stat("private")));
  EXPECT_EQ(outcomes[1]->grant, nullptr);
  EXPECT_EQ(outcomes[2]->failure->code, ENOENT);
  EXPECT_EQ(outcomes[2]->failure->message, absent.message);
  EXPECT_EQ(outcomes[3]->failure->code, EACCES);
  EXPECT_EQ(outcomes[3]->failure->message, forbidden.message);
}

TEST_F(BatchedLookups, ReadTheirDirectoriesOnce) {
  must(mkdir("a"));
  must(mkdir("a/b"));
  for (int i = 0; i < 20; ++i) {
    must(create(fmt::format("a/b/{}", i)));
    add_open(fmt::format("a/b/{}", i));
  }
  store.point_reads = 0;
  must(file_system.serve(batch));
  EXPECT_EQ(store.point_reads, 5 + 2 * 20);
}

TEST_F(BatchedLookups, OfTheWrongShapeOrNumberAreRefusedWhole) {
  must(create("f"));
  EXPECT_TRUE(fails_with(file_system.serve(batch), EINVAL, "1 to 256"));
  add();
  EXPECT_TRUE(fails_with(file_system.serve(batch), EINVAL, "either a stat or an open"));
  for (const int flags : {O_WRONLY, O_RDONLY | O_CREAT, O_RDONLY | O_TRUNC}) {
    batch.lookups.clear();
    add_open("f", flags);
    EXPECT_TRUE(fails_with(file_system.serve(batch), EINVAL, "may only read"));
  }
  batch.lookups.clear();
  while (batch.lookups.size() < wire::max_lookups) add_stat("f");
  EXPECT_EQ(must(file_system.serve(batch)).outcomes.size(), wire::max_lookups);
  add_stat("f");
  EXPECT_TRUE(fails_with(file_system.serve(batch), EINVAL, "257 lookups"));
}

TEST_F(BatchedLookups, ThatAreSlowGoOnInAnotherTransaction) {
  struct RacingClock final : io::Clock {
    TimePoint now() const override { return time += kv::max_transaction_age; }
    mutable TimePoint time;
  } racing;
  must(create("f"));
  add_stat("f");
  add_stat("absent");
  wire::LookupsReplyT reply;
  must(answer_lookups(*must(store.begin()), racing, get_routing, 0, batch, reply));
  EXPECT_EQ(reply.outcomes.size(), 1);
  FileSystem slow(store, racing, truncator, get_routing);
  EXPECT_EQ(must(slow.serve(batch)).outcomes.at(1)->failure->code, ENOENT);
}

}  // namespace
}  // namespace spate::meta
