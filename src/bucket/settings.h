// Finds a bucket and its credentials as AWS's own tools do: in the environment, and then in the
// profile of the credentials and config files.
#pragma once

#include <functional>
#include <string>

#include "base/result.h"
#include "wire/bucket.h"

namespace spate::bucket {

// What the user said outright. Empty leaves a setting to the environment.
struct Choices {
  std::string url;  // s3://BUCKET[/PREFIX]
  std::string endpoint;
  std::string region;
  std::string addressing;  // "path" or "virtual"
  bool anonymous = false;
  bool instance_credentials = false;
};

struct Settings {
  wire::BucketT bucket;
  wire::CredentialsT credentials;
};

// No error quotes a secret.
Result<Settings> find_settings(const Choices& choices,
                               const std::function<const char*(const char*)>& environment);

}  // namespace spate::bucket
