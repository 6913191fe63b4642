#include "cluster/chain_update.h"

#include <gtest/gtest.h>

#include <cctype>
#include <sstream>

#include "base/units.h"

namespace spate::cluster {
namespace {

// A chain is written as its members. A letter is a disk, on the node of that letter in either
// case. Then come its marks: + syncing, - offline, > leaving; ' once complete; ^ outgoing.
constexpr std::string_view state_marks = " +->";

wire::ChainMember member_named(char letter, wire::ReplicaState state = {}) {
  return {static_cast<DiskId>(letter), static_cast<NodeId>(std::toupper(letter)), state};
}

wire::ChainRecordT parse(const std::string& text) {
  wire::ChainRecordT chain;
  chain.version = ChainVersion{100};
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const size_t mark = word.size() > 1 ? state_marks.find(word[1]) : std::string_view::npos;
    const auto state = static_cast<wire::ReplicaState>(mark < state_marks.size() ? mark : 0);
    const DiskId disk = chain.members.emplace_back(member_named(word[0], state)).disk();
    if (word.contains('\''))
      chain.former.emplace_back(disk, ChainVersion{99 - chain.former.size()});
    if (word.contains('^')) chain.outgoing = disk;
  }
  return chain;
}

std::string show(const wire::ChainRecordT& chain) {
  std::string text;
  for (const wire::ChainMember& member : chain.members) {
    if (!text.empty()) text += ' ';
    text += static_cast<char>(member.disk());
    if (member.state() != wire::ReplicaState::serving) text += state_marks[raw(member.state())];
    if (is_former(chain, member.disk())) text += '\'';
    if (chain.outgoing == member.disk()) text += '^';
  }
  return text;
}

// Each lists disks by letter. The others are alive and steady.
struct Facts {
  std::string failed, silent, just_back, informed, caught_up, unfit;

  MemberFacts operator()(const wire::ChainMember& member) const {
    const auto letter = static_cast<char>(member.disk());
    const bool alive = !failed.contains(letter) && !silent.contains(letter);
    return {.failed = failed.contains(letter),
            .alive = alive,
            .steady = alive && !just_back.contains(letter),
            .informed = informed.contains(letter),
            .caught_up = caught_up.contains(letter),
            .unfit = unfit.contains(letter)};
  }
};

TEST(ChainUpdate, FollowsTheTableOfTransitions) {
  struct Row {
    std::string why, before;
    Facts facts;
    std::string after;
  };
  const std::vector<Row> rows{
      {"all is well", "A B C", {}, "A B C"},
      {"silence short of a lease", "A B C", {.silent = "A"}, "A B C"},
      {"the head fails", "A B C", {.failed = "A"}, "B C A-'"},
      {"the most recent is first", "B C A-'", {.failed = "AC"}, "B C-' A-'"},
      {"the last stays", "B C-' A-'", {.failed = "B"}, "B C-' A-'"},
      {"a power cut", "A B C", {.failed = "ABC"}, "A B C"},
      {"a power cut, seen early", "A B C", {.failed = "A", .silent = "BC"}, "A B C"},
      {"the first back waits", "A B C", {.failed = "AB", .just_back = "C"}, "A B C"},
      {"syncing is no witness", "A B C+'", {.failed = "AB"}, "A B C+'"},
      {"syncing waits for the last", "A B+' C-'", {.failed = "A"}, "A B+' C-'"},
      {"caught up", "A B+' C-'", {.caught_up = "B"}, "A B C-'"},
      {"caught up but silent", "A B C+'", {.silent = "C", .caught_up = "C"}, "A B C+'"},
      {"syncing keeps its rank", "A B+' C-'", {.failed = "B"}, "A B-' C-'"},
      {"never complete is last", "A D+ C-'", {.failed = "D"}, "A C-' D-"},
      {"a full former member", "A B C+'", {.unfit = "C"}, "A B C-'"},
      {"a full newcomer", "A B D+ C-'", {.unfit = "D"}, "A B C-'"},
      {"whole again", "A B D+ C-'", {.caught_up = "D"}, "A B D"},
      {"whole but in doubt", "A B D C-'", {.silent = "A"}, "A B D C-'"},
      {"a move catches up", "A B^ C D+", {.caught_up = "D"}, "A B> C D"},
      {"leaving waits for its node", "A B> C D", {}, "A B> C D"},
      {"leaving is removed", "A B> C D", {.informed = "B"}, "A C D"},
      {"leaving fails", "A B> C D", {.failed = "B"}, "A C D"},
      {"leaving stays in doubt", "A B> C D", {.silent = "D", .informed = "B"}, "A B> C D"},
      {"leaving fills a gap", "A B> C D", {.failed = "D", .informed = "B"}, "A B C"},
      {"only leaving remains", "A B> C D", {.failed = "ACD"}, "B D-' C-' A-'"},
      {"a move's target fails", "A B^ C D+", {.failed = "D"}, "A B C"},
      {"a move becomes a repair", "A B^ D+ C-'", {.caught_up = "D"}, "A B D"},
      {"a move within a node", "A B^ C b+", {.caught_up = "b"}, "A B> C b"},
      {"one node is one copy", "A B^ b+ C-'", {.caught_up = "b"}, "A B b C-'"},
      {"until it is repaired", "A B b C+'", {.caught_up = "C"}, "A B> b C"},
  };
  for (const Row& row : rows) {
    EXPECT_EQ(show(update_chain(parse(row.before), 3, row.facts)), row.after) << row.why;
  }
}

TEST(ChainUpdate, OneMemberSyncsAtATime) {
  EXPECT_EQ(show(begin_sync(parse("A D+ B-' C-'"), member_named('C'), {})), "A C+' B-' D-");
}

TEST(ChainUpdate, EvictionFallsBackOnTheMostRecentMemberThatIsAlive) {
  const auto evict_a = [](const std::string& chain, const std::string& failed) -> std::string {
    const auto eviction = evict(parse(chain), member_named('A').node(), Facts{.failed = failed});
    if (!eviction) return "refused";
    return show(eviction->chain) + (eviction->fell_back ? ", fell back" : "") +
           (eviction->skipped_newer ? " far" : "");
  };
  EXPECT_EQ(evict_a("A B C", ""), "A B C");
  EXPECT_EQ(evict_a("A B C", "AB"), "B C");
  EXPECT_EQ(evict_a("A B-' C-'", "A"), "B C-', fell back");
  EXPECT_EQ(evict_a("A B+' C-'", "A"), "B C-', fell back");
  EXPECT_EQ(evict_a("A D+ B-' C-'", "AB"), "C D+ B-', fell back far");
  EXPECT_EQ(evict_a("A D+ B-'", "AB"), "refused");
}

}  // namespace
}  // namespace spate::cluster
