#include "meta/usage_check.h"

namespace spate::meta {
namespace {

// An inode that the middle scan of three misses, but that was counted when it read the counters,
// came or went during it. That changes its directory's stamp between the other two.
constexpr int confirming_scans = 2;

}  // namespace

void UsageCheck::add(std::span<const wire::TreeTally> tallies) {
  for (const wire::TreeTally& tally : tallies) {
    TreeSums& sums = sums_[tally.tree()];
    sums.counted = sums.counted + Usage{tally.counted_bytes(), tally.counted_inodes()};
    sums.found = sums.found + Usage{tally.found_bytes(), tally.found_inodes()};
    sums.stamp += tally.stamp();
  }
}

Result<> UsageCheck::finish(Auditor& auditor, const std::function<void(wire::FlawT)>& on_flaw) {
  std::erase_if(sums_, [](const auto& tree) { return tree.second.counted == tree.second.found; });
  for (int scan = 0; scan < confirming_scans && !sums_.empty(); ++scan) {
    UsageCheck again;
    SPATE_TRY(scan_all(auditor, wire::AuditRequestT{}, [&](const wire::AuditReplyT& reply) {
      again.add(reply.tallies);
      return Result<>();
    }));
    std::erase_if(sums_, [&](const auto& tree) { return again.sums_[tree.first] != tree.second; });
  }
  for (const auto& [tree, sums] : sums_) {
    on_flaw({.inode = tree,
             .text = fmt::format("its tree holds {} bytes in {} inodes, but counts {} in {}",
                                 sums.found.bytes, sums.found.inodes, sums.counted.bytes,
                                 sums.counted.inodes)});
  }
  return {};
}

}  // namespace spate::meta
