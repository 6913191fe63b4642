// The contract of kv::Store, which every engine must meet.
#include "kv/store.h"

#include <filesystem>
#include <map>
#include <thread>

#include "base/files.h"
#include "kv/buffered_transaction.h"
#include "kv/rocksdb/embedded_store.h"
#include "unit/kv/engine_test.h"

namespace spate::kv {
namespace {

using ::testing::ElementsAre;

class StoreContract : public EngineTest {};
INSTANTIATE_TEST_SUITE_P(Engines, StoreContract, every_engine(), EngineTest::name_of);

TEST_P(StoreContract, CommitsSurviveReopeningAndAbandonedWritesDoNot) {
  put("kept", "1");
  begin()->set("abandoned", "2");
  store.reset();
  store = scratch->open();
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
  // As two meta servers would, where the engine allows that.
  const std::unique_ptr<Engine> other = store->is_shared() ? scratch->open() : nullptr;
  {
    std::vector<std::jthread> threads(8);
    for (size_t number = 0; number < threads.size(); ++number) {
      threads[number] = std::jthread([&, &own = other && number % 2 == 1 ? *other : *store] {
        for (int i = 0; i < 25; ++i) {
          EXPECT_TRUE(run_transaction(own, increment));
          EXPECT_TRUE(run_transaction(own, add));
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
  std::string longest(max_key_bytes, 'k');
  fill_unpredictable(std::as_writable_bytes(std::span(longest)));  // So that it does not compress.
  put(longest, largest);
  EXPECT_EQ(get(longest), largest);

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

TEST_P(StoreContract, ATransactionJustWithinTheLimitCommits) {
  constexpr size_t key_bytes = 250;
  constexpr size_t value_bytes = 4000;
  constexpr size_t pairs =
      max_transaction_bytes / (3 * key_bytes + value_bytes + BufferedTransaction::overhead_bytes);
  const auto key_of = [&](size_t number) { return fmt::format("{:0{}}", number, key_bytes); };
  must(run_transaction(*store, [&](Transaction& transaction) {
    for (size_t i = 0; i < pairs; ++i) transaction.set(key_of(i), std::string(value_bytes, 'v'));
    return Result<>();
  }));
  EXPECT_TRUE(get(key_of(pairs - 1)));
}

TEST_P(StoreContract, KeysAndValuesAreAnyBytesInTheOrderOfUnsignedOnes) {
  using std::string_literals::operator""s;
  const std::vector keys{""s,     "\0"s,   "\0\0"s, "'); --"s,    "\\x00"s,
                         "\x7f"s, "\x80"s, "\xff"s, "\xff\xff/a"s};
  std::vector<std::string> expected;
  for (const std::string& key : keys) {
    put(key, key);
    EXPECT_EQ(get(key), key);
    expected.push_back(fmt::format("{0}={0}", key));
  }
  EXPECT_EQ(listed(*begin(), KeyRange::with_prefix("")), expected);
}

TEST_P(StoreContract, APrefetchChangesNeitherWhatIsReadNorWhatConflicts) {
  put("a", "old");
  const auto transaction = begin();
  for (const char* key : {"a", "absent", "only fetched"}) transaction->prefetch(key);
  transaction->set("a", "own");
  EXPECT_EQ(must(transaction->get("a", Read::serializable)), "own");
  EXPECT_EQ(must(transaction->get("absent", Read::serializable)), std::nullopt);
  put("only fetched", "1");
  EXPECT_TRUE(transaction->commit());

  const auto loser = begin();
  loser->prefetch("a");
  must(loser->get("absent", Read::snapshot));
  put("a", "new");
  EXPECT_EQ(must(loser->get("a", Read::serializable)), "own");
  loser->set("b", "1");
  EXPECT_TRUE(fails_with(loser->commit(), EAGAIN));
}

TEST_P(StoreContract, ATransactionSeesEveryCommitThatEndedBeforeItBegan) {
  std::vector<std::jthread> threads;
  for (const char* key : {"a", "b", "c", "d", "e", "f"}) {
    threads.emplace_back([this, key] {
      for (int i = 0; i < 40; ++i) {
        put(key, std::to_string(i));
        ASSERT_EQ(get(key), std::to_string(i));
      }
    });
  }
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

TEST(StoreUrl, NamesItsEngine) {
  using enum StoreUrl::Scheme;
  for (const auto& [text, scheme, location] : {std::tuple{"a/b", rocksdb, "a/b"},
                                               {"rocksdb:///a", rocksdb, "/a"},
                                               {"fdb:a?prefix=b", fdb, "a?prefix=b"},
                                               {"postgres://a/b", postgresql, "postgres://a/b"},
                                               {"postgresql://", postgresql, "postgresql://"}}) {
    const StoreUrl url = must(StoreUrl::parse(text));
    EXPECT_EQ(url.scheme, scheme);
    EXPECT_EQ(url.location, location);
  }
  EXPECT_TRUE(fails_with(StoreUrl::parse("fdb:"), EINVAL, "names nothing"));
}

TEST(StoreUrl, NoRefusalRepeatsAPassword) {
  for (const char* text :
       {"mysql://u:secret@host/db", "postgresql:u:secret@host", "postgresql://u:secret%zz@host/db",
        "postgresql://u:secret/1@host/db", "postgresql://u:1@secret@host/db",
        "postgresql://u:secret@[::1/db", "postgresql://u:secret@host/db?secret=1",
        "host=a password=secret", "'postgresql://u:secret@host/db'",
        "postgresql://host?password=secret@1", "postgresql://127.0.0.1:1/db&password=secret"}) {
    const auto url = StoreUrl::parse(text);
    const auto store = url ? url->open() : fail(url.error());
    ASSERT_FALSE(store) << text;
    EXPECT_THAT(store.error().message, ::testing::Not(::testing::HasSubstr("secret")));
  }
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
