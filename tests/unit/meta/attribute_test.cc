// Extended attributes.
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class Attributes : public MetaTest {
 protected:
  // Without a name, it lists them.
  Result<std::string> get(std::string path, std::optional<std::string> name = {}) {
    auto request = request_for<wire::GetAttributeRequestT>(std::move(path));
    request.list = !name;
    request.name = name.value_or("");
    return SPATE_TRY(file_system.serve(request)).value;
  }

  Inode file_ = must(create("f"));
};

TEST_F(Attributes, AreMadeReplacedListedAndRemoved) {
  using enum wire::AttributeChange;
  using namespace std::string_literals;
  clock.advance(1s);
  const Inode changed = must(set_attribute("f", "user.b", "\0\xff"s, create));
  EXPECT_GT(changed.ctime_ns, file_.ctime_ns);
  EXPECT_EQ(changed.mtime_ns, file_.mtime_ns);
  EXPECT_EQ(must(get("f", "user.b")), "\0\xff"s);
  EXPECT_TRUE(fails_with(set_attribute("f", "user.b", "", create), EEXIST));
  EXPECT_TRUE(fails_with(set_attribute("f", "user.a", "", replace), ENODATA));
  EXPECT_TRUE(fails_with(set_attribute("f", "user.a", "", remove), ENODATA));
  must(set_attribute("f", "user.a", "first"));
  must(set_attribute("f", "user.a", "", replace));
  EXPECT_EQ(must(get("f", "user.a")), "");
  EXPECT_EQ(must(get("f")), "user.a\0user.b\0"s);
  EXPECT_EQ(must(set_attribute("f", "user.b", "", remove)).attribute_bytes, 7);
  EXPECT_TRUE(fails_with(get("f", "user.b"), ENODATA));
}

TEST_F(Attributes, NamesAndSizesAreLimited) {
  EXPECT_TRUE(fails_with(set_attribute("f", "", ""), ERANGE));
  EXPECT_TRUE(fails_with(get("f", "user." + std::string(251, 'n')), ERANGE));
  EXPECT_TRUE(fails_with(set_attribute("f", "user.", ""), EINVAL));
  EXPECT_TRUE(fails_with(set_attribute("f", "other.a", ""), EOPNOTSUPP));
  EXPECT_TRUE(fails_with(get("f", "system.posix_acl_access"), EOPNOTSUPP));
  const std::string largest(wire::max_attribute_value_bytes, 'v');
  EXPECT_TRUE(fails_with(set_attribute("f", "user.a", largest + 'v'), E2BIG));
  for (int i = 0; i < 15; ++i) must(set_attribute("f", fmt::format("user.{}", i), largest));
  EXPECT_TRUE(fails_with(set_attribute("f", "user.a", largest), ENOSPC));
  EXPECT_TRUE(set_attribute("f", "user.0", largest));

  must(create("g"));
  for (int i = 0; i < 256; ++i) must(set_attribute("g", fmt::format("user.{:250}", i), ""));
  EXPECT_EQ(must(get("g")).size(), wire::max_attribute_list_bytes);
  EXPECT_TRUE(fails_with(set_attribute("g", "user.a", ""), ENOSPC));
}

TEST_F(Attributes, EachNamespaceHasItsOwnPermissions) {
  using namespace std::string_literals;
  for (const char* name : {"security.a", "trusted.a", "user.a"})
    must(set_attribute("f", name, "v"));
  must(mkdir("tmp", 01777));
  must(create("secret", 0600));
  must(symlink("f", "link"));
  EXPECT_TRUE(fails_with(set_attribute("link", "user.a", ""), EPERM));
  EXPECT_TRUE(fails_with(get("link", "user.a"), ENODATA));
  EXPECT_TRUE(set_attribute("link", "trusted.a", ""));

  caller = {.uid = 1, .gid = 1};
  EXPECT_TRUE(get("f", "user.a"));
  EXPECT_TRUE(get("f", "security.a"));
  EXPECT_TRUE(fails_with(get("f", "trusted.a"), ENODATA));
  EXPECT_TRUE(fails_with(get("secret", "user.a"), EACCES));
  EXPECT_TRUE(fails_with(set_attribute("f", "user.a", ""), EACCES));
  EXPECT_TRUE(fails_with(set_attribute("f", "trusted.a", ""), EPERM));
  EXPECT_TRUE(fails_with(set_attribute("f", "security.a", ""), EPERM));
  EXPECT_TRUE(fails_with(set_attribute("tmp", "user.a", ""), EPERM));
  caller.checked = true;
  EXPECT_EQ(must(get("f")), "security.a\0user.a\0"s);
}

TEST_F(Attributes, CapabilitiesDoNotSurviveATruncationOrANewOwner) {
  must(set_attribute("f", "security.capability", "v"));
  EXPECT_EQ(must(truncate("f", 0)).attribute_bytes, 0);
  must(set_attribute("f", "security.capability", "v"));
  must(change("f", [](auto& request) { request.uid = 1; }));
  EXPECT_EQ(count_keys("me"), 0);
}

TEST_F(Attributes, GoWithTheirInode) {
  must(mkdir("d"));
  for (const char* path : {"d", "f"}) must(set_attribute(path, "user.a", "v"));
  must(rmdir("d"));
  must(unlink("f"));
  EXPECT_EQ(count_keys("me"), 1);
  Reclaimer reclaimer(store, clock, cutter, get_routing);
  for (int step = 0; step < 4; ++step) {
    renew(client);
    reclaimer.step();
  }
  EXPECT_EQ(count_keys("me"), 0);
}

}  // namespace
}  // namespace spate::meta
