#include "cli/launcher.h"

#include <gtest/gtest.h>

#include <map>

namespace spate::cli {
namespace {

std::string rank_under(const std::map<std::string, std::string>& variables,
                       const RankFlags& flags = {}) {
  const Result<client::Rank> rank = flags.find([&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
  if (!rank) return rank.error().code == misuse ? "misuse" : rank.error().message;
  return fmt::format("{}/{} {}", rank->index, rank->count, rank->launch);
}

TEST(Launcher, EachOnesVariablesGiveTheRank) {
  EXPECT_EQ(rank_under({}), "0/1 ");
  EXPECT_EQ(rank_under({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}), "1/2 ");
  EXPECT_EQ(rank_under({{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}}), "1/2 ");
  EXPECT_EQ(rank_under({{"SLURM_PROCID", "2"},
                        {"SLURM_STEP_NUM_TASKS", "3"},
                        {"SLURM_NTASKS", "8"},
                        {"SLURM_JOB_ID", "77"},
                        {"SLURM_STEP_ID", "4"},
                        {"ENVIRONMENT", "BATCH"}}),
            "2/3 77.4");
}

TEST(Launcher, MpirunWithinASlurmJobKnowsBest) {
  EXPECT_EQ(rank_under({{"OMPI_COMM_WORLD_RANK", "5"},
                        {"OMPI_COMM_WORLD_SIZE", "6"},
                        {"PMIX_NAMESPACE", "9"},
                        {"SLURM_PROCID", "0"},
                        {"SLURM_STEP_NUM_TASKS", "2"}}),
            "5/6 .9");
}

TEST(Launcher, ABatchScriptIsOneProcess) {
  EXPECT_EQ(rank_under({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"ENVIRONMENT", "BATCH"}}),
            "0/1 ");
}

TEST(Launcher, FlagsOverruleIt) {
  const std::map<std::string, std::string> launched{{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}};
  EXPECT_EQ(rank_under(launched, {.ranks = 1}), "0/1 ");
  EXPECT_EQ(rank_under(launched, {.rank = 3, .ranks = 4}), "3/4 ");
}

TEST(Launcher, AnImpossibleRankIsRefused) {
  EXPECT_EQ(rank_under({{"PMI_RANK", "2"}, {"PMI_SIZE", "2"}}), "misuse");
  EXPECT_EQ(rank_under({{"PMI_RANK", "0"}, {"PMI_SIZE", "many"}}), "misuse");
  EXPECT_EQ(rank_under({}, {.rank = 1}), "misuse");
  EXPECT_EQ(rank_under({}, {.ranks = 2}), "misuse");
  EXPECT_EQ(rank_under({}, {.rank = 2, .ranks = 2}), "misuse");
}

}  // namespace
}  // namespace spate::cli
