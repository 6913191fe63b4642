// Users and groups by name or number, as this host knows them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"

namespace spate::cli {

struct Account {
  uint32_t uid = 0;
  // The primary one first. None for a number that this host does not know.
  std::vector<uint32_t> groups;
};

Result<Account> find_account(const std::string& user);
Result<uint32_t> find_group(const std::string& group);

}  // namespace spate::cli
