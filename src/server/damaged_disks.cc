#include "server/damaged_disks.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <filesystem>

#include "base/files.h"
#include "base/log.h"
#include "base/units.h"

namespace spate::server {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "damaged-";

std::string name_of(DiskId disk) { return fmt::format("{}{:016x}", prefix, raw(disk)); }

Result<std::vector<std::string>> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return fail_system(error.value(), folder);
  std::ranges::sort(names);
  return names;
}

Result<bool> exists(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return true;
  if (errno == ENOENT) return false;
  return fail_system(errno, path);
}

}  // namespace

std::string DamagedDisks::path_of(DiskId disk) const { return folder_ + "/" + name_of(disk); }

Result<> DamagedDisks::condemn(DiskId disk, const Error& cause) const {
  SPATE_TRY(make_folders(path_of(disk)));
  return replace_file(path_of(disk) + "/cause", cause.message + "\n");
}

Result<bool> DamagedDisks::is_condemned(DiskId disk) const { return exists(path_of(disk)); }

Result<> DamagedDisks::move_aside(DiskId disk, std::string_view label) const {
  const std::string target = path_of(disk);
  SPATE_TRY(replace_file(target + "/label", label));
  const std::vector<std::string> names = SPATE_TRY(names_in(folder_));
  for (const std::string& name : names) {
    if (name != "index" && !name.starts_with("data-") && !name.starts_with("journal")) continue;
    const std::string from = fmt::format("{}/{}", folder_, name);
    const std::string to = fmt::format("{}/{}", target, name);
    if (SPATE_TRY(exists(to))) return fail(EEXIST, "cannot set {} aside: {} exists", from, to);
    if (rename(from.c_str(), to.c_str()) != 0) return fail_system(errno, from);
  }
  SPATE_TRY(sync_folder(target));
  return sync_folder(folder_);
}

Result<> DamagedDisks::load() {
  const std::vector<std::string> names = SPATE_TRY(names_in(folder_));
  const std::lock_guard lock(mutex_);
  disks_.clear();
  for (const std::string& name : names) {
    if (!name.starts_with(prefix)) continue;
    uint64_t id = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), id, 16);
    // One that an operator has renamed is theirs.
    if (name == name_of(DiskId{id})) disks_.push_back(DiskId{id});
  }
  return {};
}

std::vector<DiskId> DamagedDisks::list() const {
  const std::lock_guard lock(mutex_);
  return disks_;
}

Result<> DamagedDisks::discard(DiskId disk) {
  if (std::ranges::count(list(), disk) == 0) return {};
  const std::string path = path_of(disk);
  if (SPATE_TRY(exists(path))) {
    // Someone may be trying it as a disk again.
    const FileDescriptor in_use = SPATE_TRY(lock_folder(path, path));
    std::error_code error;
    fs::remove_all(path, error);
    if (error) return fail_system(error.value(), path);
    log::info("deleted {}, which the cluster no longer needs", path);
  }
  const std::lock_guard lock(mutex_);
  std::erase(disks_, disk);
  return {};
}

}  // namespace spate::server
