// An inode's type and permissions, as programs know them.
#pragma once

#include <sys/stat.h>

#include "wire/meta.h"

namespace spate::client {

// The S_IFMT bits of st_mode.
constexpr uint32_t posix_type(wire::FileKind kind) {
  switch (kind) {
    case wire::FileKind::file:
      return S_IFREG;
    case wire::FileKind::directory:
      return S_IFDIR;
    case wire::FileKind::symlink:
      return S_IFLNK;
    case wire::FileKind::fifo:
      return S_IFIFO;
    case wire::FileKind::socket:
      return S_IFSOCK;
    case wire::FileKind::character_device:
      return S_IFCHR;
    case wire::FileKind::block_device:
      return S_IFBLK;
  }
  return 0;
}

inline uint32_t posix_mode(const wire::InodeT& inode) {
  return posix_type(inode.kind) | inode.mode;
}

}  // namespace spate::client
