#include "server/vacant_folder.h"

#include <cerrno>
#include <filesystem>

namespace spate::server {

Result<bool> is_vacant_folder(const std::string& folder, std::string_view leftover) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != "lost+found" && name != leftover) return false;
  }
  if (error && error.value() != ENOENT) return fail_system(error.value(), folder);
  return true;
}

}  // namespace spate::server
