#include "bucket/signing.h"

#include "bucket/settings.h"
#include "support/results.h"

namespace spate::bucket {
namespace {

wire::SignRequestT getting(const std::string& key) {
  wire::SignRequestT request;
  request.method = "GET";
  request.key = key;
  return request;
}

using testing::fails_with;
using testing::must;

Result<Settings> settings_with(std::map<std::string, std::string> variables,
                               Choices choices = {"s3://data"}) {
  variables.insert(
      {{"HOME", "/nonexistent"}, {"AWS_ACCESS_KEY_ID", "id"}, {"AWS_SECRET_ACCESS_KEY", "secret"}});
  return find_settings(choices, [&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
}

std::string url_of(const Settings& settings, const std::string& key) {
  return must(sign(getting(key), settings.bucket, settings.credentials, {})).url;
}

TEST(Addressing, IsByVirtualHostAtAwsUnlessTheNameForbids) {
  EXPECT_EQ(url_of(must(settings_with({{"AWS_REGION", "eu-west-1"}}, {"s3://data/a b"})), "c+d"),
            "https://data.s3.eu-west-1.amazonaws.com/a%20b/c%2Bd");
  EXPECT_EQ(url_of(must(settings_with({}, {"s3://my.data"})), "k"),
            "https://s3.us-east-1.amazonaws.com/my.data/k");
}

TEST(Addressing, AFlagOverrulesTheVariableForS3AndThatTheGeneralOne) {
  std::map<std::string, std::string> variables{{"AWS_ENDPOINT_URL", "http://general:1/"}};
  EXPECT_EQ(url_of(must(settings_with(variables)), "k"), "http://general:1/data/k");
  variables["AWS_ENDPOINT_URL_S3"] = "http://s3";
  EXPECT_EQ(url_of(must(settings_with(variables)), "k"), "http://s3/data/k");
  EXPECT_EQ(
      url_of(must(settings_with(variables, {"s3://data", "http://flag", "", "virtual"})), "k"),
      "http://data.flag/k");
}

TEST(Settings, WhatCouldLeaveItsPlaceInARequestIsRefusedAndNotQuoted) {
  for (const auto& [name, value] :
       std::map<std::string, std::string>{{"AWS_ENDPOINT_URL", "http://user:hidden@host"},
                                          {"AWS_SESSION_TOKEN", "hidden\r\nx: y"},
                                          {"AWS_REGION", "a/b"},
                                          {"AWS_PROFILE", "missing"}}) {
    const Result<Settings> settings = settings_with({{name, value}});
    ASSERT_TRUE(fails_with(settings, EINVAL)) << name;
    EXPECT_FALSE(settings.error().message.contains("hidden"));
  }
  for (const char* url : {"data", "s3://", "s3://a@b/c", "s3://../x"}) {
    EXPECT_TRUE(fails_with(settings_with({}, {url}), EINVAL, "s3://BUCKET")) << url;
  }
  wire::SignRequestT request = getting("k");
  add_field(request.headers, "if-match", "x\r\ny: z");
  EXPECT_TRUE(fails_with(sign(request, must(settings_with({})).bucket, {}, {}), EINVAL, "control"));
}

}  // namespace
}  // namespace spate::bucket
