// The embedded store's transactions that never block.
#include <map>

#include "base/random.h"
#include "base/wait.h"
#include "kv/rocksdb/embedded_store.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::kv {
namespace {

using testing::fails_with;
using testing::must;

class PromptTransactions : public ::testing::Test {
 protected:
  void put(std::string_view key, std::string_view value) {
    const auto transaction = must(store->begin());
    transaction->set(key, value);
    must(transaction->commit());
  }

  std::optional<std::string> get(std::string_view key) {
    return must(must(store->begin())->get(key, Read::snapshot));
  }

  static std::future<Result<>> start_commit(PromptTransaction& transaction, Duration patience) {
    std::promise<Result<>> outcome;
    std::future<Result<>> future = outcome.get_future();
    transaction.start_commit(patience, [outcome = std::move(outcome)](Result<> result) mutable {
      outcome.set_value(std::move(result));
    });
    return future;
  }

  std::future<Result<>> start_patient_put(std::string_view key) {
    const auto transaction = store->begin_prompt();
    transaction->set(key, "patient");
    return start_commit(*transaction, 1h);
  }

  void reopen() {
    store.reset();
    store = must(open_embedded_store(folder.path()));
  }

  testing::ScratchFolder folder;
  std::unique_ptr<Store> store = must(open_embedded_store(folder.path()));
};

TEST_F(PromptTransactions, DoNotMistakeWhatIsOnDiskForAbsentOrEmpty) {
  put("key", "value");
  reopen();
  const KeyRange all = KeyRange::with_prefix("");
  EXPECT_TRUE(fails_with(store->begin_prompt()->get("key", Read::snapshot), EAGAIN));
  EXPECT_TRUE(fails_with(store->begin_prompt()->get_range(all, 1, Read::snapshot), EAGAIN));
  EXPECT_EQ(get("key"), "value");
  EXPECT_EQ(must(store->begin_prompt()->get("key", Read::snapshot)), "value");
  EXPECT_EQ(must(store->begin_prompt()->get("other", Read::snapshot)), std::nullopt);
}

TEST_F(PromptTransactions, GiveNoOlderValueWhileTheLatestIsOnDiskAndTheRestIsCached) {
  Random random(1);
  const auto any_key = [&] { return std::to_string(random.below(30'000)); };
  std::map<std::string, std::string> latest;
  // Each reopening leaves a table, and so many that some are merged.
  for (int round = 0; round < 7; ++round) {
    auto transaction = must(store->begin());
    for (int i = 0; i < 10'000; ++i) {
      const std::string key = any_key();
      transaction->set(key, latest[key] = fmt::format("{:200}", round));
      if (random.below(4) == 0 && latest.erase(key) == 1) transaction->clear(key);
    }
    must(transaction->commit());
    transaction.reset();
    reopen();
  }
  size_t answered = 0;
  for (int i = 0; i < 5000; ++i) {
    const std::string key = any_key();
    const auto next = latest.lower_bound(key);
    const bool is_stored = next != latest.end() && next->first == key;
    if (const auto value = store->begin_prompt()->get(key, Read::snapshot)) {
      ASSERT_EQ(*value, is_stored ? std::optional(next->second) : std::nullopt);
      ++answered;
    }
    const auto pairs = store->begin_prompt()->get_range({key, "z"}, 1, Read::snapshot);
    if (pairs && next != latest.end()) {
      ASSERT_EQ(pairs->size(), 1U);
      ASSERT_EQ(pairs->front().key, next->first);
      ASSERT_EQ(pairs->front().value, next->second);
    }
    get(any_key());
  }
  EXPECT_GT(answered, 500U);
  EXPECT_LT(answered, 5000U);
}

TEST_F(PromptTransactions, ReadOnlySoMuch) {
  const auto transaction = store->begin_prompt();
  EXPECT_TRUE(fails_with(transaction->get_range({"a", "b"}, 100'000, Read::snapshot), EAGAIN));
  int reads = 0;
  while (reads < 100'000 && transaction->get("key", Read::snapshot)) ++reads;
  EXPECT_GT(reads, 100);
  EXPECT_LT(reads, 1000);
}

TEST_F(PromptTransactions, APatientCommitIsUnseenUntilItSharesTheNextWrite) {
  auto patient = start_patient_put("first");
  EXPECT_EQ(get("first"), std::nullopt);
  put("second", "hurried");
  must(patient.get());
  EXPECT_EQ(get("first"), "patient");
}

TEST_F(PromptTransactions, ARivalNeedNotWaitOutThePatienceOfTheWinner) {
  const auto rival = store->begin_prompt();
  must(rival->get("key", Read::serializable));
  rival->set("key", "rival");
  auto patient = start_patient_put("key");
  EXPECT_TRUE(fails_with(start_commit(*rival, 0s).get(), EAGAIN, "conflicts"));
  EXPECT_EQ(get("key"), "patient");
  must(patient.get());
}

TEST_F(PromptTransactions, ClosingTheStoreFinishesTheirCommits) {
  auto patient = start_patient_put("key");
  reopen();
  must(patient.get());
  EXPECT_EQ(get("key"), "patient");
}

}  // namespace
}  // namespace spate::kv
