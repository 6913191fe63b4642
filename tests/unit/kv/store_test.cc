// The contract of kv::Store, which every engine must meet.
#include "kv/store.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <thread>

#include "base/files.h"
#include "base/random.h"
#include "kv/rocksdb/embedded_store.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::kv {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using testing::must;

struct Engine {
  const char* name;
  Result<std::unique_ptr<Store>> (*open)(const std::string& folder);
};

void PrintTo(const Engine& engine, std::ostream* out) { *out << engine.name; }  // NOLINT

std::vector<std::string> listed(Transaction& transaction, const KeyRange& range,
                                size_t limit = 100'000, Read read = Read::serializable) {
  std::vector<std::string> pairs;
  for (const KeyValue& pair : must(transaction.get_range(range, limit, read))) {
    pairs.push_back(pair.key + "=" + pair.value);
  }
  return pairs;
}

class StoreContract : public ::testing::TestWithParam<Engine> {
 protected:
  std::unique_ptr<Transaction> begin() { return must(store->begin()); }

  void put(std::string_view key, std::string_view value) {
    const auto transaction = begin();
    transaction->set(key, value);
    must(transaction->commit());
  }

  std::optional<std::string> get(std::string_view key) {
    return must(begin()->get(key, Read::snapshot));
  }

  testing::ScratchFolder folder;
  std::unique_ptr<Store> store = must(GetParam().open(folder.path()));
};

INSTANTIATE_TEST_SUITE_P(Engines, StoreContract,
                         ::testing::Values(Engine{"embedded", open_embedded_store}));

TEST_P(StoreContract, CommitsSurviveReopeningAndAbandonedWritesDoNot) {
  put("kept", "1");
  begin()->set("abandoned", "2");
  store.reset();
  store = must(GetParam().open(folder.path()));
  EXPECT_THAT(listed(*begin(), KeyRange::with_prefix("")), ElementsAre("kept=1"));
}

TEST_P(StoreContract, ReadsSeeOneMoment) {
  put("a", "old");
  const auto reader = begin();
  EXPECT_EQ(must(reader->get("a", Read::serializable)), "old");
  put("a", "new");
  put("b", "new");
  EXPECT_THAT(listed(*reader, {"a", "z"}), ElementsAre("a=old"));
  EXPECT_TRUE(reader->commit());
}

TEST_P(StoreContract, WriteSkewIsRefused) {
  const auto first = begin();
  const auto second = begin();
  must(first->get("a", Read::serializable));
  must(second->get("b", Read::serializable));
  first->set("b", "1");
  second->set("a", "1");
  EXPECT_TRUE(first->commit());
  EXPECT_TRUE(fails_with(second->commit(), EAGAIN));
  EXPECT_EQ(get("a"), std::nullopt);
}

TEST_P(StoreContract, APhantomInARangeFailsTheCommit) {
  const auto reader = begin();
  EXPECT_TRUE(listed(*reader, {"a", "c"}).empty());
  reader->set("empty", "yes");
  put("b", "1");
  for (int i = 0; i < 5; ++i) put("unrelated", "1");
  EXPECT_TRUE(fails_with(reader->commit(), EAGAIN));
}

TEST_P(StoreContract, ClearingARangeConflictsWithAReadOfAnAbsentKeyInIt) {
  const auto reader = begin();
  must(reader->get("b", Read::serializable));
  reader->set("x", "1");
  const auto clearer = begin();
  clearer->clear_range({"a", "c"});
  must(clearer->commit());
  EXPECT_TRUE(fails_with(reader->commit(), EAGAIN));
}

TEST_P(StoreContract, WritesPastWhatALimitedRangeReturnedDoNotConflict) {
  put("a", "1");
  const auto reader = begin();
  EXPECT_THAT(listed(*reader, {"a", "z"}, 1), ElementsAre("a=1"));
  reader->set("z", "1");
  put("b", "1");
  EXPECT_TRUE(reader->commit());
}

TEST_P(StoreContract, SnapshotReadsDoNotConflict) {
  const auto reader = begin();
  must(reader->get("a", Read::snapshot));
  listed(*reader, {"a", "c"}, 10, Read::snapshot);
  reader->set("z", "1");
  put("a", "1");
  EXPECT_TRUE(reader->commit());
}

TEST_P(StoreContract, AtomicOperationsCombineWithoutConflict) {
  const auto first = begin();
  const auto second = begin();
  first->add("sum", 5);
  first->max("peak", 900);
  second->add("sum", -7);
  second->max("peak", 300);
  must(first->commit());
  must(second->commit());
  EXPECT_EQ(get("sum"), encode_counter(static_cast<uint64_t>(-2)));
  EXPECT_EQ(get("peak"), encode_counter(900));
}

TEST_P(StoreContract, RandomTransactionsReadTheirOwnWritesAsAMapDoes) {
  std::map<std::string, uint64_t> model;
  Random random(7);
  const auto any_key = [&] { return std::string(1, static_cast<char>('a' + random.below(12))); };
  for (int round = 0; round < 150; ++round) {
    const auto transaction = begin();
    for (int step = 0; step < 8; ++step) {
      const std::string key = any_key();
      const std::string end = any_key();
      const uint64_t number = random.below(100);
      switch (random.below(5)) {
        case 0:
          transaction->set(key, encode_counter(model[key] = number));
          break;
        case 1:
          transaction->clear(key);
          model.erase(key);
          break;
        case 2:
          transaction->add(key, static_cast<int64_t>(number));
          model[key] += number;
          break;
        case 3:
          transaction->max(key, number);
          model[key] = std::max(model[key], number);
          break;
        default:
          transaction->clear_range({key, end});
          if (key < end) model.erase(model.lower_bound(key), model.lower_bound(end));
      }
      const std::string from = any_key();
      const size_t limit = 1 + random.below(12);
      std::vector<std::string> expected;
      for (auto i = model.lower_bound(from); i != model.end() && expected.size() < limit; ++i) {
        expected.push_back(i->first + "=" + encode_counter(i->second));
      }
      ASSERT_EQ(listed(*transaction, {from, "z"}, limit), expected);
      ASSERT_EQ(must(transaction->get(from, Read::serializable)),
                model.contains(from) ? std::optional(encode_counter(model[from])) : std::nullopt);
    }
    must(transaction->commit());
  }
}

TEST_P(StoreContract, ConcurrentIncrementsAreNeverLost) {
  const auto increment = [](Transaction& transaction) -> Result<> {
    const auto stored = SPATE_TRY(transaction.get("read", Read::serializable));
    transaction.set("read", encode_counter(stored ? must(decode_counter(*stored)) + 1 : 1));
    return {};
  };
  const auto add = [](Transaction& transaction) -> Result<> {
    transaction.add("added", 1);
    return {};
  };
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 25; ++i) {
          EXPECT_TRUE(run_transaction(*store, increment));
          EXPECT_TRUE(run_transaction(*store, add));
        }
      });
    }
  }
  EXPECT_EQ(get("read"), encode_counter(200));
  EXPECT_EQ(get("added"), encode_counter(200));
}

TEST_P(StoreContract, ALargeRangeIsClearedWholeAndAlone) {
  auto transaction = begin();
  for (int i = 0; i < 20'000; ++i) transaction->set(fmt::format("k{}", i), "");
  transaction->set("l", "1");
  must(transaction->commit());
  transaction = begin();
  transaction->clear_range(KeyRange::with_prefix("k"));
  transaction->set("k9999", "again");
  must(transaction->commit());
  for (int i = 0; i < 40; ++i) {
    ASSERT_THAT(listed(*begin(), {"a", "z"}), ElementsAre("k9999=again", "l=1"));
    put("l", "1");
  }
}

TEST_P(StoreContract, KeysValuesAndTransactionsPastTheirLimitsAreRefused) {
  const std::string largest(max_value_bytes, 'v');
  put(std::string(max_key_bytes, 'k'), largest);

  auto transaction = begin();
  transaction->set(std::string(max_key_bytes + 1, 'k'), "");
  EXPECT_TRUE(fails_with(transaction->commit(), E2BIG, "key"));
  transaction = begin();
  transaction->set("a", largest + "v");
  EXPECT_TRUE(fails_with(transaction->commit(), E2BIG, "value"));
  transaction = begin();
  for (int i = 0; i < 101; ++i) transaction->set(std::to_string(i), largest);
  EXPECT_TRUE(fails_with(transaction->commit(), E2BIG, "transaction"));
  EXPECT_EQ(get("0"), std::nullopt);
}

TEST_P(StoreContract, AnOldTransactionMustRunAgain) {
  const auto transaction = begin();
  transaction->set("a", "1");
  const TimePoint deadline = std::chrono::steady_clock::now() + 6 * max_transaction_age;
  while (transaction->get("b", Read::snapshot) && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(50ms);
  }
  EXPECT_TRUE(fails_with(transaction->commit(), EAGAIN));
}

TEST(KeyRange, APrefixMayEndInTheHighestByte) {
  EXPECT_EQ(KeyRange::with_prefix("a\xff\xff").end, "b");
  EXPECT_EQ(KeyRange::with_prefix("a\x7f").end, "a\x80");
}

TEST(EmbeddedStore, AFolderInUseIsRefusedByName) {
  const testing::ScratchFolder folder;
  const auto store = must(open_embedded_store(folder / "store"));
  EXPECT_TRUE(fails_with(open_embedded_store(folder / "store"), EBUSY, folder / "store"));
}

TEST(EmbeddedStore, AFolderOfOtherFilesIsRefusedUntouched) {
  const testing::ScratchFolder folder;
  must(replace_file(folder / "thesis.txt", "precious"));
  EXPECT_TRUE(fails_with(open_embedded_store(folder.path()), ENOTEMPTY, folder.path()));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(EmbeddedStore, ADamagedStoreIsNotReplacedByAnEmptyOne) {
  const testing::ScratchFolder folder;
  must(open_embedded_store(folder.path()));
  std::filesystem::remove(folder / "CURRENT");
  EXPECT_TRUE(fails_with(open_embedded_store(folder.path()), EBADMSG, "damaged"));
}

TEST(EmbeddedStore, DamageToTheLogDoesNotSilentlyUndoCommits) {
  const testing::ScratchFolder folder;
  must(run_transaction(*must(open_embedded_store(folder.path())), [](Transaction& transaction) {
    transaction.set("acknowledged", std::string(1000, 'v'));
    return Result<>();
  }));
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    if (entry.path().extension() == ".log") std::filesystem::resize_file(entry, 500);
  }
  EXPECT_TRUE(fails_with(open_embedded_store(folder.path()), EBADMSG, "acknowledged changes"));
}

}  // namespace
}  // namespace spate::kv
