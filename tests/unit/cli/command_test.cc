// The command line, the TOML file, and the values that flags take.
#include "cli/command.h"

#include <gmock/gmock.h>

#include "base/files.h"
#include "cli/json.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::cli {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using testing::must;

class CommandLine : public ::testing::Test {
 protected:
  CommandLine() {
    Command& copy = program.add("copy", "");
    copy.arguments("PATH", paths, "").require();
    copy.option("--block-size", as_size(size_bytes), "");
    copy.option("--jobs", as_number(jobs, 1, 8), "");
    copy.option("--disk", as_list(disks, "DIR"), "");
    copy.toggle("-r,--recursive", recursive, "");
    copy.on_run([] { return Result<>(); });
    program.add("wait", "").option("--deadline", as_duration(deadline), "");
  }

  Result<> run_with_config(std::string_view text, std::vector<std::string> words = {"copy", "a"}) {
    must(replace_file(folder / "c.toml", text));
    words.insert(words.begin(), {"--config", folder / "c.toml"});
    return program.run(words);
  }

  testing::ScratchFolder folder;
  Program program{"1"};
  std::vector<std::string> paths, disks;
  uint64_t size_bytes = 0;
  unsigned jobs = 2;
  bool recursive = false;
  Duration deadline{};
};

TEST_F(CommandLine, FillsVariablesAndLeavesDefaults) {
  must(program.run({"copy", "-r", "a", "--block-size=4k", "b", "--disk", "x", "y", "--disk=z"}));
  EXPECT_THAT(paths, ElementsAre("a", "b"));
  EXPECT_THAT(disks, ElementsAre("x", "y", "z"));
  EXPECT_EQ(size_bytes, 4096);
  EXPECT_EQ(jobs, 2);
  EXPECT_TRUE(recursive);
}

TEST_F(CommandLine, OddFileNamesStayAsTyped) {
  must(program.run({"copy", "[a,b]", "wait", "++", "%%", "--", "-r"}));
  EXPECT_THAT(paths, ElementsAre("[a,b]", "wait", "++", "%%", "-r"));
  EXPECT_FALSE(recursive);
}

TEST_F(CommandLine, MisuseIsNamed) {
  EXPECT_TRUE(fails_with(program.run({}), misuse, "a command is required"));
  EXPECT_TRUE(fails_with(program.run({"move"}), misuse, "'move' is not a command"));
  EXPECT_TRUE(fails_with(program.run({"copy"}), misuse, "PATH is required"));
  EXPECT_TRUE(fails_with(program.run({"copy", ""}), misuse, "empty"));
  EXPECT_TRUE(fails_with(program.run({"copy", "a", "--fast"}), misuse, "--fast"));
  EXPECT_TRUE(fails_with(program.run({"copy", "a", "--jobs", "9"}), misuse, "--jobs: '9'"));
}

TEST_F(CommandLine, TheCommandLineBeatsTheTableWhichBeatsTheTopLevel) {
  must(run_with_config(
      "\xef\xbb\xbfjobs = 3\r\nblock_size = 1\r\nrecursive = true\r\ndeadline = '1s'\r\n"
      "[copy]\r\njobs = 4\r\nblock-size = '2k'\r\ndisk = ['x', 'y']\r\n",
      {"copy", "a", "--jobs=5"}));
  EXPECT_EQ(jobs, 5);
  EXPECT_EQ(size_bytes, 2048);
  EXPECT_TRUE(recursive);
  EXPECT_THAT(disks, ElementsAre("x", "y"));
}

TEST_F(CommandLine, MistakesInTheFileAreNamedWithTheirLine) {
  EXPECT_TRUE(fails_with(run_with_config("\njbos = 1"), misuse, "c.toml:2: jbos"));
  EXPECT_TRUE(fails_with(run_with_config("[wait]\n\njobs = 1"), misuse, "c.toml:3: jobs"));
  EXPECT_TRUE(fails_with(run_with_config("[move]"), misuse, "c.toml:1: move"));
  EXPECT_TRUE(fails_with(run_with_config("\njobs = 99"), misuse, "c.toml:2: jobs: '99'"));
  EXPECT_TRUE(fails_with(run_with_config("\n\njobs = = 1"), misuse, "c.toml:3: "));
}

TEST(Durations, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(must(parse_duration("30")), 30s);
  EXPECT_EQ(must(parse_duration("1.5 m")), 90s);
  EXPECT_EQ(must(parse_duration("250ms")), 250ms);
  for (const char* bad : {"", "s", "-1", "1.2.3", "1e3", "5 years"}) {
    EXPECT_TRUE(fails_with(parse_duration(bad), EINVAL)) << bad;
  }
  EXPECT_TRUE(fails_with(parse_duration("99999999999999999999h"), ERANGE));
}

TEST(Json, BytesThatAreNotUtf8AreKeptInHexadecimal) {
  EXPECT_EQ(JsonObject().set("name", "é\n").set("size", 1).text(), R"({"name":"é\n","size":1})");
  EXPECT_EQ(JsonObject().set("name", "a\xff").text(),
            "{\"name\":\"a\ufffd\",\"name_hex\":\"61ff\"}");
  EXPECT_EQ(JsonObject().set("all", std::vector<std::string>{"a", "\xc3"}).text(),
            "{\"all\":[\"a\",\"\ufffd\"],\"all_hex\":[\"61\",\"c3\"]}");
}

}  // namespace
}  // namespace spate::cli
