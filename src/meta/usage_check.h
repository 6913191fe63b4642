// Checks the trees' counters against the inodes that a scan finds in them.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "meta/auditor.h"
#include "meta/tree_audit.h"

namespace spate::meta {

class UsageCheck {
 public:
  // Takes each page of a whole scan.
  void add(std::span<const wire::TreeTally> tallies);

  // Scans again where a tree seems wrong. One that is changing meanwhile is not judged.
  Result<> finish(Auditor& auditor, const std::function<void(wire::FlawT)>& on_flaw);

 private:
  std::map<InodeId, TreeSums> sums_;
};

}  // namespace spate::meta
