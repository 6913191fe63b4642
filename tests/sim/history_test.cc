#include "sim/history.h"

#include <gtest/gtest.h>

namespace spate::sim {
namespace {

using Kind = Operation::Kind;
constexpr uint64_t never = Operation::never;
constexpr Cell a = first_write;
constexpr Cell b = first_write + 1;

Operation write(uint64_t begin, uint64_t end, Cell written, uint32_t first = 0, uint32_t limit = 2,
                uint64_t epoch = 1) {
  return {Kind::write, begin, end, first, limit, epoch, written};
}

Operation punch(uint64_t begin, uint64_t end, uint32_t first, uint32_t limit) {
  return {Kind::punch, begin, end, first, limit, 1};
}

Operation map(uint64_t begin, uint64_t end, Cells holes) {
  return {.kind = Kind::map, .begin = begin, .end = end, .limit = cells_per_chunk, .seen = holes};
}

Operation cut(uint64_t begin, uint64_t end, uint32_t first) {
  return {Kind::cut, begin, end, first, cells_per_chunk, 2};
}

Operation read(uint64_t begin, uint64_t end, Cells seen) {
  return {.kind = Kind::read, .begin = begin, .end = end, .limit = cells_per_chunk, .seen = seen};
}

bool accepts(std::vector<Operation> history) {
  const Result<> checked = check_linearizable(std::move(history));
  EXPECT_TRUE(checked || checked.error().code == EILSEQ);
  return checked.has_value();
}

TEST(History, ConcurrentWritesMayTakeEitherOrder) {
  EXPECT_TRUE(accepts({write(1, 3, a), write(2, 4, b), read(5, 6, {a, a})}));
  EXPECT_TRUE(accepts({write(1, 3, a), write(2, 4, b), read(5, 6, {b, b})}));
}

TEST(History, RejectsALostWrite) { EXPECT_FALSE(accepts({write(1, 2, a), read(3, 4, {})})); }

TEST(History, RejectsAStaleRead) {
  EXPECT_FALSE(accepts({write(1, 2, a), write(3, 4, b), read(5, 6, {a, a})}));
}

TEST(History, RejectsATornWrite) {
  EXPECT_FALSE(accepts({write(1, 3, a), write(2, 4, b), read(5, 6, {a, b})}));
}

TEST(History, RejectsAReadThatGoesBackInTime) {
  EXPECT_TRUE(accepts({write(1, 9, a), read(2, 4, {a, a}), read(3, 5, {})}));
  EXPECT_FALSE(accepts({write(1, 9, a), read(2, 3, {a, a}), read(4, 5, {})}));
}

TEST(History, RejectsAReadOfAWriteThatHasNotBegun) {
  EXPECT_FALSE(accepts({read(1, 2, {a, a}), write(3, 4, a)}));
  EXPECT_FALSE(accepts({read(1, 2, {a, a})}));
}

TEST(History, RejectsAWriteAppliedTwice) {
  EXPECT_FALSE(
      accepts({write(1, 10, a), read(2, 3, {a, a}), write(4, 5, b), read(11, 12, {a, a})}));
}

TEST(History, AFailedWriteMayTakeEffectLateOrNever) {
  EXPECT_TRUE(accepts({write(1, never, a), write(2, 3, b), read(4, 5, {b, b})}));
  EXPECT_TRUE(
      accepts({write(1, never, a), write(2, 3, b), read(4, 5, {b, b}), read(6, 7, {a, a})}));
}

TEST(History, AFailedWriteCannotBeUndone) {
  EXPECT_FALSE(accepts({write(1, never, a), read(2, 3, {a, a}), read(4, 5, {})}));
}

TEST(History, ZerosNeedAWriteBeyondThem) {
  EXPECT_TRUE(accepts({write(1, never, a, 3, 4), cut(2, 3, 1), read(4, 5, {zero_cell})}));
  EXPECT_FALSE(accepts({cut(2, 3, 1), read(4, 5, {zero_cell})}));
}

TEST(History, RejectsBytesThatOutliveACut) {
  EXPECT_TRUE(accepts({write(1, 2, a), cut(3, 4, 1), read(5, 6, {a})}));
  EXPECT_FALSE(accepts({write(1, 2, a), cut(3, 4, 1), read(5, 6, {a, a})}));
}

TEST(History, APunchLeavesZerosOrShortensTheChunk) {
  EXPECT_TRUE(accepts({write(1, 2, a), punch(3, 4, 0, 1), read(5, 6, {zero_cell, a})}));
  EXPECT_TRUE(accepts({write(1, 2, a), punch(3, 4, 1, 2), read(5, 6, {a})}));
  EXPECT_FALSE(accepts({write(1, 2, a), punch(3, 4, 0, 1), read(5, 6, {a, a})}));
  EXPECT_FALSE(accepts({write(1, 2, a), punch(3, 4, 0, 1), read(5, 6, {})}));
}

TEST(History, AFailedPunchMayTakeEffectLateButAnAcknowledgedOneMayNot) {
  EXPECT_TRUE(accepts({punch(1, never, 0, 2), write(3, 4, a), read(5, 6, {})}));
  EXPECT_FALSE(accepts({punch(1, 2, 0, 2), write(3, 4, a), read(5, 6, {})}));
}

TEST(History, AMapMayCallAHoleDataButNotTheReverse) {
  EXPECT_TRUE(accepts({write(1, 2, a), punch(3, 4, 0, 1), map(5, 6, {}), map(7, 8, {zero_cell})}));
  EXPECT_FALSE(accepts({write(1, 2, a), map(3, 4, {zero_cell})}));
}

TEST(History, OnlyAWriteOfTheNewEpochMayFollowACut) {
  EXPECT_TRUE(accepts({write(1, never, a, 0, 2, 2), cut(2, 3, 0), read(4, 5, {a, a})}));
  EXPECT_FALSE(accepts({write(1, never, a, 0, 2, 1), cut(2, 3, 0), read(4, 5, {a, a})}));
}

}  // namespace
}  // namespace spate::sim
