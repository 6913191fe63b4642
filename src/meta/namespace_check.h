// Checks the whole namespace through an Auditor, in bounded memory, while it is in use.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>

#include "meta/auditor.h"

namespace spate::meta {

struct NamespaceCheck {
  std::function<void(wire::FlawT)> on_flaw;
  // Gets every readable inode, a page at a time.
  std::function<Result<>(std::span<const wire::InodeClaim>)> on_inodes;
  // Link counts are checked for about so many inodes at a time, at 40 bytes each. Each slice takes
  // a scan of all the entries.
  size_t slice_inodes = size_t{4} << 20;
};

Result<> check_namespace(Auditor& auditor, const NamespaceCheck& check);

// One path for each of the inodes that has a name, in two scans of the entries. Where the way from
// the root is broken, a path starts with "<inode N>" or "<lost>".
Result<std::map<InodeId, std::string>> find_paths(Auditor& auditor,
                                                  const std::set<InodeId>& inodes);

}  // namespace spate::meta
