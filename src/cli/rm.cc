// spate rm: removes files and small trees, many entries at a time, and detaches large trees.
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "cli/commands.h"
#include "cli/crew.h"
#include "cli/output.h"
#include "cli/places.h"
#include "cli/progress.h"
#include "fuse/mount.h"
#include "wire/meta.h"

namespace spate::cli {
namespace {

// A kernel starts to time a name when the reply reaches it, and one may have been on its way.
constexpr Duration cached_name_lifetime = fuse::cache_lifetime + 250ms;

struct RmFlags {
  ClusterFlags cluster;
  std::vector<std::string> paths;
  bool recursive = false;
  bool force = false;
};

class Remover {
 public:
  explicit Remover(const RmFlags& flags) : flags_(flags) {}

  Result<> run(const std::vector<ResolvedPlace>& places) {
    for (const ResolvedPlace& place : places) {
      crew_.run([this, &place] {
        const Result<> started = start(place);
        if (started || !flags_.force || started.error().code != ENOENT) progress_.check(started);
      });
    }
    crew_.wait();
    // Until then a program could go through a cached name, and make files that would be swept away.
    if (has_detached_) std::this_thread::sleep_for(cached_name_lifetime);
    return progress_.outcome();
  }

 private:
  // A directory that is being emptied.
  struct Parent {
    std::shared_ptr<std::atomic<bool>> blocked;  // Something in it stays, and has been reported.
    Afterwards removal;
  };

  Result<> start(const ResolvedPlace& resolved) {
    const Place& place = resolved.place;
    const Attributes attributes = SPATE_TRY(place.volume->stat(place, false));
    if (attributes.identity.inode == raw(InodeId::root) || resolved.is_mount_point) {
      return fail(EPERM, "{}: refusing to remove the root of a cluster or a mount", place.shown);
    }
    if (resolved.is_read_only) return fail_system(EROFS, place.shown);
    if (attributes.is_directory()) {
      SPATE_TRY(check_directory(place));
      if (SPATE_TRY(detach(place))) return {};
    } else if (place.shown.ends_with('/')) {
      return fail_system(ENOTDIR, place.shown);
    }
    remove(place, attributes, {.blocked = std::make_shared<std::atomic<bool>>()});
    return {};
  }

  Result<> check_directory(const Place& place) const {
    if (!flags_.recursive) return fail(EISDIR, "{} is a directory; add -r", place.shown);
    const std::string name = last_name(place.shown);
    if (name == "." || name == "..") {
      return fail(EINVAL, "{}: refusing to remove '.' or '..'", place.shown);
    }
    return {};
  }

  Result<bool> detach(const Place& place) {
    if (!SPATE_TRY(place.volume->detach(place))) return false;
    has_detached_ = true;
    report(fmt::format("{} is detached, and is being removed in the background{}", place.shown,
                       geteuid() == 0 ? "" : "; whatever you may not remove will come back"));
    return true;
  }

  void remove(const Place& place, const Attributes& attributes, const Parent& parent) {
    if (!attributes.is_directory()) return remove_entry(place, false, parent);
    const auto blocked = std::make_shared<std::atomic<bool>>();
    const Parent self{blocked, afterwards([this, place, parent, blocked] {
                        if (*blocked) {
                          *parent.blocked = true;
                        } else {
                          remove_entry(place, true, parent);
                        }
                      })};
    note(self, place.volume->list(
                   place, attributes, [&](const std::string& name, Result<Attributes> entry) {
                     crew_.run([this, self, entry = std::move(entry),
                                child = place.volume->child(place, attributes, name)] {
                       if (!entry) return note(self, fail(entry.error()));
                       remove(child, *entry, self);
                     });
                     return Result<>{};
                   }));
  }

  void remove_entry(const Place& place, bool directory, const Parent& parent) {
    const Result<> removed = place.volume->remove(place, directory);
    if (removed) progress_.add_file();
    note(parent, removed);
  }

  // What someone else has removed meanwhile is gone, as was asked.
  void note(const Parent& parent, const Result<>& result) {
    if (result || result.error().code == ENOENT) return;
    progress_.check(result);
    *parent.blocked = true;
  }

  const RmFlags& flags_;
  std::atomic<bool> has_detached_ = false;
  Progress progress_{"removed"};
  Crew crew_;
};

Result<> run_rm(const RmFlags& flags) {
  Places places(flags.cluster);
  // A slash after a symlink would have it followed, and its target emptied.
  std::vector<std::string> bare = flags.paths;
  for (std::string& path : bare) {
    if (!last_name(path).empty()) path.erase(path.find_last_not_of('/') + 1);
  }
  std::vector<ResolvedPlace> removed = SPATE_TRY(places.resolve_in_clusters(bare, false));
  for (size_t index = 0; index < removed.size(); ++index) {
    removed[index].place.shown = flags.paths[index];
  }
  return Remover(flags).run(removed);
}

}  // namespace

void add_rm(Program& program) {
  Command& command = program.add("rm", "Remove files and directories");
  auto& flags = command.make<RmFlags>();
  command.arguments("PATH", flags.paths, "spate:///dir/file, or a path under a mount").require();
  command.toggle("-r,--recursive", flags.recursive, "Remove directories and all that they hold");
  command.toggle("-f,--force", flags.force, "Ignore paths that do not exist");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_rm(flags); });
}

}  // namespace spate::cli
