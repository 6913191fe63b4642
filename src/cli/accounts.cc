#include "cli/accounts.h"

#include <grp.h>
#include <pwd.h>

#include <cerrno>

#include "base/text.h"
#include "cli/values.h"

namespace spate::cli {
namespace {

// The highest means "leave it as it is" to chown(2).
Result<uint64_t> parse_id(const std::string& text) { return parse_number(text, 0, UINT32_MAX - 1); }

}  // namespace

Result<Account> find_account(const std::string& user) {
  const Result<uint64_t> number = parse_id(user);
  const passwd* entry = number ? getpwuid(*number) : getpwnam(user.c_str());
  if (entry == nullptr) {
    if (number) return Account{.uid = static_cast<uint32_t>(*number)};
    return fail(ENOENT, "this host has no user '{}'; give the uid", printable(user));
  }
  Account account{.uid = entry->pw_uid};
  const std::string name = entry->pw_name;
  const gid_t primary = entry->pw_gid;
  int count = 1;
  do {
    account.groups.resize(count);
  } while (getgrouplist(name.c_str(), primary, account.groups.data(), &count) < 0);
  account.groups.resize(count);
  std::erase(account.groups, primary);
  account.groups.insert(account.groups.begin(), primary);
  return account;
}

Result<uint32_t> find_group(const std::string& group) {
  if (const Result<uint64_t> number = parse_id(group)) return static_cast<uint32_t>(*number);
  const struct group* entry = getgrnam(group.c_str());
  if (entry == nullptr) {
    return fail(ENOENT, "this host has no group '{}'; give the gid", printable(group));
  }
  return entry->gr_gid;
}

}  // namespace spate::cli
