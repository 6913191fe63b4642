// The credentials of this machine's role, from an instance metadata service (version 2). They are
// kept for a few minutes. Thread-safe. It may block.
#pragma once

#include <map>
#include <mutex>

#include "base/result.h"
#include "wire/bucket.h"

namespace spate::bucket {

class InstanceCredentials {
 public:
  Result<wire::CredentialsT> get(const std::string& service);

 private:
  struct Known {
    Result<wire::CredentialsT> credentials;
    TimePoint until;  // When to ask again.
    TimePoint good_until;
  };

  std::mutex mutex_;
  std::map<std::string, Known> known_;
};

}  // namespace spate::bucket
