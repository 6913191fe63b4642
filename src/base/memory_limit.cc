#include "base/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/files.h"
#include "base/units.h"

namespace spate {

uint64_t memory_limit_bytes() {
  auto limit = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  constexpr std::string_view unified = "\n0::";
  const std::string groups = '\n' + read_small_file("/proc/self/cgroup", 64 * kib).value_or("");
  const size_t line = groups.find(unified);
  if (line == std::string::npos) return limit;
  std::string_view group = std::string_view(groups).substr(line + unified.size());
  for (group = group.substr(0, group.find('\n'));; group = group.substr(0, group.rfind('/'))) {
    const std::string path = fmt::format("/sys/fs/cgroup{}/memory.max", group);
    const std::string text = read_small_file(path, kib).value_or("");
    uint64_t allowed = limit;  // Stays so if the file says "max".
    std::from_chars(text.data(), text.data() + text.size(), allowed);
    limit = std::min(limit, allowed);
    if (!group.contains('/')) return limit;
  }
}

}  // namespace spate
