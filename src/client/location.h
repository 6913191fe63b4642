// How the client's callers name a file.
#pragma once

#include <string>

#include "wire/meta.h"

namespace spate::client {

// A file by a path from a directory. An empty path means `at` itself.
struct Location {
  InodeId at = InodeId::root;
  std::string path;
  // One of the `seals` that `at` was last seen to have, whose manifest may then give the answer.
  SealId seal = SealId::none;

  bool operator==(const Location&) const = default;
};

// What to give as Location::seal.
inline SealId first_seal(const wire::InodeT& inode) {
  return inode.seals.empty() ? SealId::none : SealId{inode.seals.front()};
}

}  // namespace spate::client
