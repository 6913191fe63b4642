#include "cli/mount_helper.h"

#include <gmock/gmock.h>

#include "cli/commands.h"
#include "support/results.h"

namespace spate::cli {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using testing::must;

class MountHelper : public ::testing::Test {
 protected:
  MountHelper() { add_mount(program); }

  Result<HelperCall> parse(std::vector<std::string> words) {
    words.insert(words.begin(), {"h:1,h:2", "/mnt"});
    return parse_helper_call(*program.find("mount"), words);
  }

  Program program{"1"};
};

TEST_F(MountHelper, IsKnownByItsNameOrTheShapeOfItsWords) {
  EXPECT_TRUE(is_helper_call(program, "/sbin/mount.spate", {}));
  EXPECT_TRUE(is_helper_call(program, "spate", {"h:1", "/mnt", "-o", "rw"}));
  EXPECT_FALSE(is_helper_call(program, "spate", {"mount", "/mnt", "-o", "rw"}));
  EXPECT_FALSE(is_helper_call(program, "spate", {"mont", "/mnt"}));
}

TEST_F(MountHelper, SortsOptionsByWhomTheyAreFor) {
  const HelperCall call =
      must(parse({"-nv", "-o", "rw,defaults,nosuid,key_file=/a=b,x-systemd.automount,user=me", "-o",
                  "_netdev,relatime,,noexec,lease=9,config=/c,ro"}));
  EXPECT_EQ(call.source, "h:1,h:2");
  EXPECT_TRUE(call.read_only && call.verbose && !call.fake);
  EXPECT_THAT(call.kernel_options, ElementsAre("nosuid", "noexec"));
  EXPECT_THAT(call.flags, ElementsAre("--key-file=/a=b", "--lease=9", "--config=/c"));
  EXPECT_TRUE(must(parse({"-o", "rw,read-only"})).read_only);
}

TEST_F(MountHelper, NamesWhatItDoesNotKnowUnlessSloppy) {
  EXPECT_TRUE(fails_with(parse({"-o", "rw,turbo=1"}), misuse, "'turbo'"));
  EXPECT_TRUE(fails_with(parse({"-o", "kernel-option=suid"}), misuse, "'kernel-option'"));
  EXPECT_TRUE(must(parse({"-o", "turbo=1", "-s"})).flags.empty());
  EXPECT_TRUE(fails_with(parse({"-N", "/proc/1/ns/mnt"}), misuse, "'-N'"));
}

TEST_F(MountHelper, RefusesWhatCannotBeMeant) {
  EXPECT_TRUE(fails_with(parse({"-o", "key-file"}), misuse, "needs a value"));
  EXPECT_TRUE(fails_with(parse({"-o", "read-only=no"}), misuse, "takes no value"));
  EXPECT_TRUE(fails_with(parse({"-o", "cluster=h:3"}), misuse, "source"));
  EXPECT_TRUE(fails_with(parse({"-s", "-o", "remount,ro"}), misuse, "unmount"));
  EXPECT_TRUE(fails_with(parse({"-o"}), misuse, "usage"));
  EXPECT_TRUE(fails_with(parse({"third"}), misuse, "usage"));
}

}  // namespace
}  // namespace spate::cli
