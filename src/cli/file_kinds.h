// What each kind of file is called.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "cli/volume.h"

namespace spate::cli {

struct KindNames {
  uint32_t type;  // The S_IFMT bits of st_mode.
  char letter;    // As in `ls -l`.
  std::string_view in_json;
  std::string_view in_prose;
};

inline KindNames kind_names(const Attributes& attributes) {
  static constexpr auto kinds = std::to_array<KindNames>({
      {S_IFREG, '-', "file", "a regular file"},
      {S_IFDIR, 'd', "directory", "a directory"},
      {S_IFLNK, 'l', "symlink", "a symlink"},
      {S_IFIFO, 'p', "fifo", "a FIFO"},
      {S_IFSOCK, 's', "socket", "a socket"},
      {S_IFCHR, 'c', "character_device", "a character device"},
      {S_IFBLK, 'b', "block_device", "a block device"},
  });
  for (const KindNames& kind : kinds) {
    if (kind.type == attributes.type()) return kind;
  }
  return {0, '?', "unknown", "of an unknown kind"};
}

inline std::unexpected<Error> fail_not_regular(const Place& place, const Attributes& attributes) {
  return fail(EINVAL, "{} is {}, not a regular file", place.shown, kind_names(attributes).in_prose);
}

}  // namespace spate::cli
