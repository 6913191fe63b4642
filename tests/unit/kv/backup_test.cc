// Copying a store, keeping the copy in a file, and restoring it.
#include <fcntl.h>

#include <filesystem>
#include <map>

#include "kv/backup_file.h"
#include "kv/mutations.h"
#include "kv/restore.h"
#include "unit/kv/engine_test.h"

namespace spate::kv {
namespace {

using Contents = std::map<std::string, std::string>;

Contents contents_of(Store& store) {
  Contents contents;
  for (KeyRange rest = KeyRange::with_prefix("");;) {
    const auto page = must(must(store.begin())->get_range(rest, 500, Read::snapshot));
    if (page.empty()) return contents;
    for (const auto& [key, value] : page) contents[key] = value;
    rest.begin = key_after(page.back().key);
  }
}

wire::MutationsT setting(const std::string& key, const std::string& value) {
  WriteSet writes;
  writes.replace(key, value);
  return to_mutations(writes);
}

Result<> change_nothing(Transaction&) { return {}; }

class Backup : public EngineTest {};
INSTANTIATE_TEST_SUITE_P(Engines, Backup, every_engine(), EngineTest::name_of);

TEST_P(Backup, ACopyMadeUnderChangeIsTheStoreAtOneMoment) {
  constexpr size_t keys = 1200;
  const auto key_of = [](size_t number) { return fmt::format("k{:04}", number); };
  must(run_transaction(*store, [&](Transaction& transaction) {
    for (size_t i = 0; i < keys; ++i) transaction.set(key_of(i), std::string(3000, 'v'));
    return Result<>();
  }));

  // Each change touches both ends of the store, and so keys that the copy has and has not passed.
  Random random(5);
  const auto change = [&](Transaction& transaction) {
    for (const char* end : {"a", "z"}) transaction.add(fmt::format("{}-sum", end), 3);
    transaction.max("a-peak", random.next());
    transaction.set("a-large", std::string(25'000, static_cast<char>(random.next())));
    for (int i = 0; i < 10; ++i) {
      const size_t number = random.below(keys);
      transaction.clear_range({key_of(number), key_of(number + 5)});
      transaction.set(key_of(random.below(keys)), "changed");
      transaction.clear(key_of(random.below(keys)));
    }
    return Result<>();
  };
  std::vector<Contents> moments{contents_of(*store)};
  const testing::ScratchStore target("embedded");
  const auto restored = target.open();
  Restore restore = must(Restore::begin(*restored));
  const auto copy = must(store->begin_copy());
  for (int parts = 1; const auto part = must(copy->next()); ++parts) {
    must(restore.apply(*part));
    if (parts > 12) continue;
    must(run_transaction(*store, change));
    moments.push_back(contents_of(*store));
  }
  must(restore.finish(change_nothing));
  EXPECT_GT(moments.size(), 3);
  EXPECT_EQ(std::ranges::count(moments, contents_of(*restored)), 1);
}

TEST_P(Backup, ACopyNeverMakesAWriteFailAndIsNeverWrongInSilence) {
  put("a", "1");
  const auto first = must(store->begin_copy());
  const auto second = must(store->begin_copy());
  must(run_transaction(*store, [](Transaction& transaction) {
    for (int i = 0; i < 60; ++i) transaction.set(std::to_string(i), std::string(100'000, 'v'));
    return Result<>();
  }));
  for (Copy* copy : {first.get(), second.get()}) {
    const auto part = copy->next();
    if (GetParam() == "fdb") {
      EXPECT_TRUE(fails_with(part, ECANCELED, "run it again"));
    } else {
      EXPECT_EQ(must(part), setting("a", "1"));
    }
  }
}

TEST_P(Backup, ARestoreReplacesNothingButAnUnfinishedOne) {
  Restore first = must(Restore::begin(*store));
  must(first.apply(setting("first", "1")));
  EXPECT_TRUE(fails_with(check_not_restoring(*store), EUCLEAN, "has not finished"));

  Restore second = must(Restore::begin(*store));
  EXPECT_TRUE(fails_with(first.apply(setting("late", "1")), ECANCELED));
  EXPECT_TRUE(fails_with(first.finish(change_nothing), ECANCELED));
  must(second.apply(setting("second", "2")));
  must(second.finish(change_nothing));
  EXPECT_TRUE(check_not_restoring(*store));

  EXPECT_TRUE(fails_with(Restore::begin(*store), ENOTEMPTY));
  EXPECT_EQ(contents_of(*store), (Contents{{"second", "2"}}));
}

class BackupFile : public ::testing::Test {
 protected:
  std::string write(const std::vector<std::string>& keys) {
    BackupWriter writer = must(BackupWriter::create(path, WallTime(1000s)));
    for (const std::string& key : keys) must(writer.append(setting(key, "value")));
    must(writer.finish());
    return must(read_small_file(path, mib));
  }

  Result<std::vector<std::string>> read(const std::string& bytes) {
    std::filesystem::remove(path);
    must(write_fully(must(open_file(path, O_WRONLY | O_CREAT)).get(), bytes, path));
    BackupReader reader = SPATE_TRY(BackupReader::open(path));
    std::vector<std::string> keys;
    while (const auto part = SPATE_TRY(reader.next())) {
      for (const auto& mutation : part->mutations) keys.push_back(mutation->key);
    }
    return keys;
  }

  testing::ScratchFolder folder;
  const std::string path = folder / "backup";
};

TEST_F(BackupFile, EveryChangedMissingOrAddedByteIsNoticed) {
  const std::string whole = write({"a", "b"});
  EXPECT_THAT(must(read(whole)), ::testing::ElementsAre("a", "b"));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 4;
    ASSERT_TRUE(fails_with(read(changed), EBADMSG, path)) << i;
    ASSERT_TRUE(fails_with(read(whole.substr(0, i)), EBADMSG, path)) << i;
  }
  EXPECT_TRUE(fails_with(read(whole + "x"), EBADMSG, "past the end"));
}

TEST_F(BackupFile, TheBlocksOfTwoBackupsDoNotMix) {
  const std::string first = write({"a"});
  const std::string second = write({"b"});
  const size_t header_bytes = 16 + must(decode_counter(first.substr(8, 8)));
  EXPECT_TRUE(fails_with(read(first.substr(0, header_bytes) + second.substr(header_bytes)), EBADMSG,
                         "another block"));
}

TEST_F(BackupFile, OnlyAFinishedBackupReplacesAnythingAndOnlyABackup) {
  const std::string earlier = write({"a"});
  must(must(BackupWriter::create(path, {})).append(setting("b", "")));
  EXPECT_EQ(must(read_small_file(path, mib)), earlier);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

  must(replace_file(folder / "thesis", "precious"));
  EXPECT_TRUE(fails_with(BackupWriter::create(folder / "thesis", {}), EEXIST, "not a backup"));
}

}  // namespace
}  // namespace spate::kv
