#include "base/files.h"
#include "io/address.h"
#include "io/cluster_key.h"
#include "io/transport.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::io {
namespace {

using testing::fails_with;
using testing::must;

TEST(TransportSettings, WhatIsNotSaidComesFromTheEnvironment) {
  setenv("SPATE_TRANSPORT", "tcp", 1);
  setenv("SPATE_RDMA_DEVICES", " mlx5_0, ib1,\n", 1);
  const TransportOptions options = must(TransportWords{.mode = "rdma"}.resolve());
  EXPECT_EQ(options.mode, TransportMode::rdma);
  EXPECT_EQ(options.devices, (std::vector<std::string>{"mlx5_0", "ib1"}));
  EXPECT_EQ(must(TransportWords().resolve()).mode, TransportMode::tcp);
  setenv("SPATE_TRANSPORT", "infiniband", 1);
  EXPECT_TRUE(fails_with(TransportWords().resolve(), EINVAL,
                         "SPATE_TRANSPORT: the transport is auto, tcp, tls or rdma"));
  unsetenv("SPATE_TRANSPORT");
  unsetenv("SPATE_RDMA_DEVICES");
}

TEST(TransportSettings, ABadListOfDevicesIsRefused) {
  EXPECT_TRUE(fails_with(parse_device_list(" , "), EINVAL, "empty"));
  EXPECT_TRUE(fails_with(parse_device_list("mlx5_0 mlx5_1"), EINVAL, "commas"));
  EXPECT_TRUE(fails_with(parse_device_list(std::string(65, 'x')), EINVAL, "64 bytes"));
}

TEST(Addresses, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(must(parse_address_list(" a.example:1, [::1]:65535,\n")),
            (std::vector<std::string>{"a.example:1", "[::1]:65535"}));
  for (const char* bad : {"", "host", "host:", ":1", "host:65536", "host:-1", "::1", "a b:1"}) {
    EXPECT_TRUE(fails_with(parse_address_list(bad), EINVAL, "address") ||
                fails_with(parse_address_list(bad), EINVAL, "port"))
        << bad;
  }
}

TEST(Tokens, ReadTheSameFromAFileThatAnEditorHasWrapped) {
  const testing::ScratchFolder folder;
  const ClusterKey key("the key of the test cluster");
  for (const char* name : {"a", "abcde", "abcdefghi"}) {
    const wire::TokenT token{.id = TokenId{7}, .name = name, .uid = 1000};
    const std::string text = key.issue(token);
    must(replace_file(folder / "token",
                      "\xef\xbb\xbf " + text.substr(0, 70) + "\r\n" + text.substr(70) + " \r\n"));
    const ClusterKey loaded = must(ClusterKey::load(folder / "token"));
    EXPECT_EQ(must(loaded.token()), token);
    EXPECT_EQ(loaded.sign("text"), key.derive(loaded.encoded_token()).sign("text"));
    for (const size_t size : {12, 13, 40, 80}) {
      must(replace_file(folder / "short", text.substr(0, size)));
      EXPECT_TRUE(fails_with(ClusterKey::load(folder / "short"), EINVAL, "cut short"));
    }
  }
}

TEST(ClusterKeys, AreTheSameWhateverWhiteSpaceAnEditorAdds) {
  const testing::ScratchFolder folder;
  const ClusterKey made = must(ClusterKey::load_or_create(folder / "key"));
  const std::string text = must(read_small_file(folder / "key", kib));
  must(replace_file(folder / "copy", " " + text + "\r\n"));
  EXPECT_TRUE(must(ClusterKey::load(folder / "copy")).verify("text", made.sign("text")));
  EXPECT_FALSE(must(ClusterKey::load_or_create(folder / "new")).verify("text", made.sign("text")));
  must(replace_file(folder / "short", "secret"));
  EXPECT_TRUE(fails_with(ClusterKey::load(folder / "short"), EINVAL, "shorter than 16"));
}

}  // namespace
}  // namespace spate::io
