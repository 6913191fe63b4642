#include "meta/namespace_check.h"

#include <algorithm>

#include "meta/usage_check.h"

namespace spate::meta {
namespace {

// Bounds the work of naming a file in an absurdly deep tree.
constexpr size_t max_path_depth = 256;

using OnFlaw = std::function<void(wire::FlawT)>;

// An inode's claim, and what a scan of the entries found.
struct Tally {
  wire::InodeClaim claim;
  uint32_t names = 0;
  uint32_t subdirectories = 0;

  uint64_t place() const { return claim.place(); }
  bool agrees() const { return names == claim.names() && subdirectories == claim.subdirectories(); }
};

// Splits `inodes` into lists that fit a request.
Result<> in_batches(const std::vector<uint64_t>& inodes,
                    const std::function<Result<>(std::vector<uint64_t>)>& send) {
  for (std::span<const uint64_t> rest = inodes; !rest.empty();) {
    const auto batch = rest.first(std::min(rest.size(), wire::max_audit_inodes));
    SPATE_TRY(send({batch.begin(), batch.end()}));
    rest = rest.subspan(batch.size());
  }
  return {};
}

Result<> inspect_each(Auditor& auditor, const std::vector<uint64_t>& inodes,
                      const std::function<void(const wire::InspectionT&)>& visit) {
  return in_batches(inodes, [&](std::vector<uint64_t> batch) -> Result<> {
    const auto reply = SPATE_TRY(auditor.serve(wire::InspectRequestT{.inodes = std::move(batch)}));
    for (const auto& inspection : reply.inodes) visit(*inspection);
    return {};
  });
}

// Counts the entries of `tallies`, which are in order of place, and keeps those that are wrong.
// The scan takes many transactions, so its count holds only for an inode whose stamp is the same
// afterwards as before.
Result<> keep_miscounted(Auditor& auditor, std::vector<Tally>& tallies) {
  if (tallies.empty()) return {};
  for (Tally& tally : tallies) tally = {tally.claim};
  const auto count = [&](const std::vector<uint64_t>& places, uint32_t Tally::* counter) {
    for (const uint64_t place : places) {
      const auto found = std::ranges::lower_bound(tallies, place, {}, &Tally::place);
      if (found != tallies.end() && found->place() == place) ++(*found.*counter);
    }
  };
  const wire::LinksRequestT request{.first = tallies.front().place(),
                                    .last = tallies.back().place()};
  SPATE_TRY(scan_all(auditor, request, [&](const wire::LinksReplyT& reply) -> Result<> {
    count(reply.named, &Tally::names);
    count(reply.parents, &Tally::subdirectories);
    return {};
  }));
  std::erase_if(tallies, std::mem_fn(&Tally::agrees));

  std::vector<uint64_t> suspects;
  suspects.reserve(tallies.size());
  for (const Tally& tally : tallies) suspects.push_back(raw(tally.claim.id()));
  size_t seen = 0;
  size_t kept = 0;
  SPATE_TRY(inspect_each(auditor, suspects, [&](const wire::InspectionT& now) {
    if (seen == tallies.size()) return;
    const Tally tally = tallies[seen++];
    if (now.inode && now.stamp == tally.claim.stamp()) tallies[kept++] = tally;
  }));
  tallies.resize(kept);
  return {};
}

Result<> check_counts(Auditor& auditor, std::vector<Tally> tallies, const OnFlaw& on_flaw) {
  // Twice, because a server whose clock lags can change a directory and leave its stamp.
  for (int scan = 0; scan < 2; ++scan) SPATE_TRY(keep_miscounted(auditor, tallies));
  for (const auto& [claim, names, subdirectories] : tallies) {
    const auto report = [&, id = claim.id()](std::string text) {
      on_flaw({.inode = id, .text = std::move(text)});
    };
    if (names == 0 && claim.names() != 0) {
      report("no entry or orphan record reaches it");
    } else if (names != claim.names()) {
      report(fmt::format("it has {} names, but should have {}", names, claim.names()));
    }
    if (subdirectories != claim.subdirectories()) {
      report(fmt::format("it has {} subdirectories, but counts {}", subdirectories,
                         claim.subdirectories()));
    }
  }
  return {};
}

using Names = std::map<InodeId, wire::InodeNameT>;

Result<> find_names(Auditor& auditor, const std::vector<uint64_t>& inodes, Names& names) {
  return in_batches(inodes, [&](std::vector<uint64_t> batch) {
    return scan_all(auditor, wire::NamesRequestT{.inodes = std::move(batch)},
                    [&](const wire::NamesReplyT& reply) -> Result<> {
                      for (const auto& name : reply.names) names.try_emplace(name->inode, *name);
                      return {};
                    });
  });
}

// The directories that hold `names`, and those above them.
Result<std::vector<uint64_t>> find_ancestors(Auditor& auditor, const Names& names) {
  std::set<uint64_t> ancestors;
  std::vector<uint64_t> level;
  const auto add = [&](InodeId id) {
    if (id > InodeId::root && ancestors.insert(raw(id)).second) level.push_back(raw(id));
  };
  for (const auto& [id, name] : names) add(name.directory);
  for (size_t depth = 0; depth < max_path_depth && !level.empty(); ++depth) {
    SPATE_TRY(inspect_each(auditor, std::exchange(level, {}), [&](const wire::InspectionT& found) {
      if (found.inode) add(found.inode->parent);
    }));
  }
  return std::vector(ancestors.begin(), ancestors.end());
}

std::string path_of(InodeId id, const Names& names) {
  std::string path;
  for (std::set<InodeId> visited; id != InodeId::root;) {
    if (id == InodeId::none) return "<lost>" + path;
    const auto found = names.find(id);
    if (found == names.end() || !visited.insert(id).second) {
      return fmt::format("<inode {}>{}", raw(id), path);
    }
    path.insert(0, "/" + found->second.name);
    id = found->second.directory;
  }
  return path.empty() ? "/" : path;
}

}  // namespace

Result<> check_namespace(Auditor& auditor, const NamespaceCheck& check) {
  bool is_flawed = false;
  const OnFlaw on_flaw = [&](wire::FlawT flaw) {
    is_flawed = true;
    check.on_flaw(std::move(flaw));
  };
  UsageCheck usage;
  std::vector<Tally> slice;
  SPATE_TRY(scan_all(auditor, wire::AuditRequestT{}, [&](wire::AuditReplyT& reply) -> Result<> {
    for (const auto& flaw : reply.flaws) on_flaw(std::move(*flaw));
    usage.add(reply.tallies);
    if (check.on_inodes) SPATE_TRY(check.on_inodes(reply.claims));
    if (slice.size() + reply.claims.size() > check.slice_inodes) {
      SPATE_TRY(check_counts(auditor, std::exchange(slice, {}), on_flaw));
    }
    for (const wire::InodeClaim& claim : reply.claims) slice.push_back({claim});
    return {};
  }));
  SPATE_TRY(check_counts(auditor, std::move(slice), on_flaw));
  // Other damage throws the sums off, and has been reported better.
  return is_flawed ? Result<>() : usage.finish(auditor, on_flaw);
}

Result<std::map<InodeId, std::string>> find_paths(Auditor& auditor,
                                                  const std::set<InodeId>& inodes) {
  std::vector<uint64_t> wanted;
  for (const InodeId id : inodes) {
    if (id > InodeId::root) wanted.push_back(raw(id));
  }
  Names names;
  SPATE_TRY(find_names(auditor, wanted, names));
  SPATE_TRY(find_names(auditor, SPATE_TRY(find_ancestors(auditor, names)), names));

  std::map<InodeId, std::string> paths;
  for (const InodeId id : inodes) {
    if (id == InodeId::root || names.contains(id)) paths[id] = path_of(id, names);
  }
  return paths;
}

}  // namespace spate::meta
