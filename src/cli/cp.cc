// spate cp: works out what is to be copied where, by the rules of cp(1).
#include <cerrno>
#include <set>

#include "cli/commands.h"
#include "cli/copier.h"
#include "cli/places.h"

namespace spate::cli {
namespace {

struct CpFlags {
  ClusterFlags cluster;
  std::vector<std::string> paths;
  bool recursive = false;
};

// Sends each source to its own name in the directory that is its target so far.
Result<> aim_into(std::vector<Copy>& copies, const Attributes& directory) {
  std::set<std::string> names;
  for (auto& [source, target] : copies) {
    const std::string name = last_name(source.shown);
    // These have no name to keep, so what they hold goes straight into the directory.
    if (name.empty() || name == "." || name == "..") continue;
    target = target.volume->child(target, directory, name);
    if (!names.insert(name).second) {
      return fail(EEXIST, "two of the sources would both be copied to {}", target.shown);
    }
  }
  return {};
}

Result<> run_cp(const CpFlags& flags) {
  if (flags.paths.size() < 2) return fail(misuse, "cp needs a source and a target");
  Places places(flags.cluster);
  const ResolvedPlace target = SPATE_TRY(places.resolve(flags.paths.back(), true));
  std::vector<Copy> copies;
  bool uses_cluster = target.in_cluster;
  for (const std::string& path : std::span(flags.paths).first(flags.paths.size() - 1)) {
    const ResolvedPlace source = SPATE_TRY(places.resolve(path, !flags.recursive));
    uses_cluster = uses_cluster || source.in_cluster;
    copies.push_back({source.place, target.place});
  }
  if (!uses_cluster) return fail_outside_cluster(target.place.shown);

  if (target.is_read_only) return fail_system(EROFS, target.place.shown);

  const bool must_be_directory =
      copies.size() > 1 || (!flags.recursive && target.place.shown.ends_with('/'));
  const Result<Attributes> existing = target.place.volume->stat(target.place, true);
  if (existing && existing->is_directory()) {
    SPATE_TRY(aim_into(copies, *existing));
  } else if (!existing && (existing.error().code != ENOENT || must_be_directory)) {
    return fail(existing.error());
  } else if (must_be_directory) {
    return fail_system(ENOTDIR, target.place.shown);
  }
  return copy_all(copies, flags.recursive);
}

}  // namespace

void add_cp(Program& program) {
  Command& command = program.add("cp", "Copy files into, out of and between clusters");
  auto& flags = command.make<CpFlags>();
  command
      .arguments("PATH", flags.paths,
                 "The sources, then the target: each a local path or spate:///dir/file")
      .require();
  command.toggle("-r,--recursive", flags.recursive,
                 "Copy directories too, keeping links, special files, modes and mtimes");
  flags.cluster.declare(command);
  flags.cluster.declare_cache(command);
  command.on_run([&flags] { return run_cp(flags); });
}

}  // namespace spate::cli
