#include "client/lookups.h"

#include <gtest/gtest.h>

#include "support/manual_scheduler.h"

namespace spate::client {
namespace {

class LookupsTest : public ::testing::Test {
 protected:
  struct Sent {
    wire::LookupsRequestT request;
    Callback<wire::LookupsReplyT> done;
  };

  // The answer appears in `answers_` under the number that this returns.
  size_t ask(std::string path, Lookups::Kind kind = Lookups::Kind::open, uint32_t uid = 0) {
    const size_t number = asked_++;
    lookups_.ask({kind, {.uid = uid}, InodeId::root, std::move(path)},
                 [this, number](Result<wire::OpenReplyT> answer) {
                   answers_.emplace(number, std::move(answer));
                 });
    scheduler_.advance();
    return number;
  }

  void occupy() {
    for (size_t i = 0; i < Lookups::max_under_way; ++i) ask("busy");
  }

  // Every file has `length`, and is called by its path. "absent" is not there.
  void answer(size_t number, uint64_t length = 0) {
    wire::LookupsReplyT reply;
    for (const auto& lookup : sent_.at(number).request.lookups) {
      const std::string& path = lookup->open ? lookup->open->path : lookup->stat->path;
      auto& outcome = *reply.outcomes.emplace_back(std::make_unique<wire::LookupOutcomeT>());
      if (path == "absent") {
        outcome.failure = std::make_unique<wire::FailureT>(wire::FailureT{.code = ENOENT});
        continue;
      }
      outcome.inode = std::make_unique<wire::InodeT>(wire::InodeT{.length = length, .name = path});
      if (lookup->open) outcome.grant = std::make_unique<wire::GrantT>();
    }
    sent_.at(number).done(std::move(reply));
    scheduler_.advance();
  }

  testing::ManualScheduler scheduler_;
  std::deque<Sent> sent_;
  std::map<size_t, Result<wire::OpenReplyT>> answers_;
  size_t asked_ = 0;
  Lookups lookups_{scheduler_, [this](const auto& request, Callback<wire::LookupsReplyT> done) {
                     sent_.push_back({request, std::move(done)});
                   }};
};

TEST_F(LookupsTest, AQuestionNeverTakesTheAnswerOfARequestSentBeforeIt) {
  occupy();
  const size_t late = ask("busy");
  answer(0, /*length=*/1);
  answer(1, /*length=*/1);
  EXPECT_FALSE(answers_.contains(late));
  answer(2, /*length=*/2);
  EXPECT_EQ(answers_.at(late)->inode->length, 2U);
}

TEST_F(LookupsTest, WaitingQuestionsShareARequestAndFailOneByOne) {
  occupy();
  const size_t first = ask("a");
  const size_t absent = ask("absent");
  const size_t same = ask("a");
  const size_t other = ask("b");
  ask("a", Lookups::Kind::stat);
  ask("a", Lookups::Kind::lstat);
  ask("a", Lookups::Kind::open, /*uid=*/7);
  ASSERT_EQ(sent_.size(), Lookups::max_under_way);
  answer(0);
  EXPECT_EQ(sent_.at(2).request.lookups.size(), 6U);
  answer(2);
  EXPECT_EQ(answers_.at(first)->inode->name, "a");
  EXPECT_EQ(answers_.at(same)->inode->name, "a");
  EXPECT_EQ(answers_.at(other)->inode->name, "b");
  EXPECT_EQ(answers_.at(absent).error().code, ENOENT);
}

TEST_F(LookupsTest, RequestsStayWithinTheirLimit) {
  occupy();
  for (size_t i = 0; i <= wire::max_lookups; ++i) ask(std::to_string(i));
  answer(0);
  answer(1);
  EXPECT_EQ(sent_.at(2).request.lookups.size(), wire::max_lookups);
  EXPECT_EQ(sent_.at(3).request.lookups.size(), 1U);
}

TEST_F(LookupsTest, QuestionsDoNotWaitOutTheDeadlinesOfOthers) {
  occupy();
  ask("a");
  scheduler_.advance(Lookups::max_wait);
  EXPECT_EQ(sent_.size(), Lookups::max_under_way + 1);
}

TEST_F(LookupsTest, AReplyOfTheWrongShapeIsAnError) {
  occupy();
  sent_.at(0).done(wire::LookupsReplyT{});
  wire::LookupsReplyT hollow;
  hollow.outcomes.push_back(std::make_unique<wire::LookupOutcomeT>());
  sent_.at(1).done(std::move(hollow));
  EXPECT_EQ(answers_.at(0).error().code, EIO);
  EXPECT_EQ(answers_.at(1).error().code, EIO);
}

}  // namespace
}  // namespace spate::client
