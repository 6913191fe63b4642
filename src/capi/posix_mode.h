// An inode's type and permissions, as programs know them.
#pragma once

#include <sys/stat.h>

#include "wire/meta.h"

namespace spate::capi {

inline uint32_t posix_mode(const wire::InodeT& inode) {
  if (inode.kind == wire::FileKind::directory) return S_IFDIR | inode.mode;
  return (inode.kind == wire::FileKind::symlink ? S_IFLNK : S_IFREG) | inode.mode;
}

}  // namespace spate::capi
