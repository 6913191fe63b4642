// A test that runs on each engine.
#pragma once

#include <gmock/gmock.h>

#include "support/scratch_store.h"

namespace spate::kv {

using testing::fails_with;
using testing::must;

inline std::vector<std::string> listed(Transaction& transaction, const KeyRange& range,
                                       size_t limit = 100'000, Read read = Read::serializable) {
  std::vector<std::string> pairs;
  for (const KeyValue& pair : must(transaction.get_range(range, limit, read))) {
    pairs.push_back(pair.key + "=" + pair.value);
  }
  return pairs;
}

class EngineTest : public ::testing::TestWithParam<std::string> {
 public:
  static std::string name_of(const ::testing::TestParamInfo<std::string>& info) {
    return info.param;
  }

 protected:
  void SetUp() override {
    const std::string obstacle = testing::ScratchStore::obstacle_to(GetParam());
    if (!obstacle.empty()) GTEST_SKIP() << obstacle;
    scratch = std::make_unique<testing::ScratchStore>(GetParam());
    store = scratch->open();
  }

  std::unique_ptr<Transaction> begin() { return must(store->begin()); }

  void put(std::string_view key, std::string_view value) {
    must(run_transaction(*store, [&](Transaction& transaction) {
      transaction.set(key, value);
      return Result<>();
    }));
  }

  std::optional<std::string> get(std::string_view key) {
    return must(begin()->get(key, Read::snapshot));
  }

  std::unique_ptr<testing::ScratchStore> scratch;
  std::unique_ptr<Engine> store;
};

inline auto every_engine() { return ::testing::Values("embedded", "postgresql", "fdb"); }

}  // namespace spate::kv
