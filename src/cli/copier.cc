#include "cli/copier.h"

#include <cerrno>

#include "base/files.h"
#include "cli/crew.h"
#include "cli/file_kinds.h"
#include "cli/hard_links.h"
#include "cli/progress.h"
#include "cli/pump.h"

namespace spate::cli {
namespace {

std::unexpected<Error> fail_same(const Copy& copy) {
  return fail(EINVAL, "{} and {} are the same file", copy.source.shown, copy.target.shown);
}

std::unexpected<Error> fail_inside(const Copy& copy) {
  return fail(EINVAL, "cannot copy the directory {} into itself, {}", copy.source.shown,
              copy.target.shown);
}

// The directory that holds `place`.
Place parent_of(Place place) {
  place.path.erase(place.path.find_last_not_of('/') + 1);
  place.path.erase(place.path.rfind('/') + 1);
  place.path += '.';
  return place;
}

// Whether `place`, which need not exist, is the directory `top` or lies somewhere under it.
bool lies_within(Place place, const Identity& top) {
  Result<Attributes> current = place.volume->stat(place, true);
  if (!current) {
    place = parent_of(place);
    current = place.volume->stat(place, true);
  }
  while (current && current->is_directory()) {
    if (current->identity.same_as(top)) return true;
    place = place.volume->child(place, *current, "..");
    Result<Attributes> above = place.volume->stat(place, true);
    if (above && above->identity.same_as(current->identity)) break;
    current = std::move(above);
  }
  return false;
}

// The margin leaves out the files of /sys, which take no space and claim a length that they lack.
bool is_sparse(const Attributes& file) {
  return file.is_file() && file.allocated_bytes + 64 * kib < file.length;
}

// Removes what has the target's name. A special file gives way only to its like, so that a slip
// cannot cost this machine /dev/null.
Result<> make_way(const Copy& copy, const Attributes& source, const Attributes& existing) {
  if (existing.identity.same_as(source.identity)) return fail_same(copy);
  if (existing.is_special() &&
      (existing.type() != source.type() || existing.device != source.device)) {
    return fail(EEXIST, "{} is {}, and is not replaced", copy.target.shown,
                kind_names(existing).in_prose);
  }
  return copy.target.volume->remove(copy.target, false);
}

class Copier {
 public:
  explicit Copier(bool recursive) : recursive_(recursive) {}

  Result<> run(const std::vector<Copy>& copies) {
    for (const Copy& copy : copies) crew_.run([this, &copy] { progress_.check(start(copy)); });
    crew_.wait();
    return progress_.outcome();
  }

 private:
  // What the entries of a directory inherit. Empty for a path that the user named.
  struct Context {
    struct Tops {
      Identity source;
      Identity target;
    };
    std::optional<Tops> tops;
    Afterwards parent;
  };

  Result<> start(const Copy& copy) {
    const Attributes source = SPATE_TRY(copy.source.volume->stat(copy.source, !recursive_));
    if (source.is_directory()) {
      if (!recursive_) return fail(EISDIR, "{} is a directory; add -r", copy.source.shown);
      if (lies_within(copy.target, source.identity)) return fail_inside(copy);
    }
    return copy_any(copy, source, {});
  }

  Result<> copy_any(const Copy& copy, Attributes source, const Context& context) {
    if (source.is_directory()) return copy_directory(copy, source, context);
    // The copy belongs to this user, and must not run as them.
    source.mode &= ~(S_ISUID | S_ISGID);
    if (source.is_symlink()) {
      SPATE_TRY(copy_symlink(copy, source));
    } else if (!recursive_) {
      // A pipe or a device of this machine, such as /dev/stdin, is read to its end.
      if (source.is_special() && source.identity.in_cluster)
        return fail_not_regular(copy.source, source);
      SPATE_TRY(copy_file(copy, source, context));
    } else if (source.is_special()) {
      SPATE_TRY(copy_special(copy, source));
    } else {
      SPATE_TRY(hard_links_.copy_or_link(
          source, copy.target, [&] { return copy_file(copy, source, context); },
          [&](const Place& first) { return link_to_copy(copy, source, first); }));
    }
    progress_.add_file();
    return {};
  }

  Result<> copy_directory(const Copy& copy, const Attributes& source, Context context) {
    Volume& from = *copy.source.volume;
    Volume& to = *copy.target.volume;
    // The trees can still meet: through a mount inside the source, or when it is merged into a
    // directory above it.
    if (context.tops && source.identity.same_as(context.tops->target)) return fail_inside(copy);
    // Private and writable until it is full.
    const Result<> made = to.make_directory(copy.target, S_IRWXU);
    if (!made && made.error().code != EEXIST) return fail(made.error());
    const Attributes target = SPATE_TRY(to.stat(copy.target, !context.tops));
    if (!target.is_directory()) {
      return fail(ENOTDIR, "cannot replace {} with a directory", copy.target.shown);
    }
    if (!context.tops) context.tops = {source.identity, target.identity};
    if (target.identity.same_as(context.tops->source)) return fail_inside(copy);

    context.parent = afterwards([this, place = copy.target, source, above = context.parent] {
      progress_.check(place.volume->apply(place, source));
    });
    return from.list(copy.source, source, [&](const std::string& name, Result<Attributes> entry) {
      Copy child{from.child(copy.source, source, name), to.child(copy.target, target, name)};
      crew_.run([this, child = std::move(child), entry = std::move(entry), context] {
        progress_.check(entry ? copy_any(child, *entry, context) : fail(entry.error()));
      });
      return Result<>{};
    });
  }

  static Result<> copy_symlink(const Copy& copy, const Attributes& source) {
    Volume& to = *copy.target.volume;
    Result<> made = to.make_symlink(copy.target, source.symlink_target);
    if (!made && made.error().code == EEXIST) {
      const Attributes existing = SPATE_TRY(to.stat(copy.target, false));
      const Result<Attributes> pointed_at = copy.source.volume->stat(copy.source, true);
      if (pointed_at && existing.identity.same_as(pointed_at->identity)) return fail_same(copy);
      SPATE_TRY(make_way(copy, source, existing));
      made = to.make_symlink(copy.target, source.symlink_target);
    }
    return made ? to.apply(copy.target, source) : made;
  }

  static Result<> copy_special(const Copy& copy, const Attributes& source) {
    Volume& to = *copy.target.volume;
    Result<> made = to.make_special(copy.target, source);
    if (!made && made.error().code == EEXIST) {
      SPATE_TRY(make_way(copy, source, SPATE_TRY(to.stat(copy.target, false))));
      made = to.make_special(copy.target, source);
    }
    return made ? to.apply(copy.target, source) : made;
  }

  static Result<> link_to_copy(const Copy& copy, const Attributes& source, const Place& first) {
    Volume& to = *copy.target.volume;
    Result<> made = to.make_link(copy.target, first);
    if (made || made.error().code != EEXIST) return made;
    const Attributes existing = SPATE_TRY(to.stat(copy.target, false));
    if (existing.identity.same_as(SPATE_TRY(to.stat(first, false)).identity)) return {};
    SPATE_TRY(make_way(copy, source, existing));
    return to.make_link(copy.target, first);
  }

  Result<> copy_file(const Copy& copy, const Attributes& source, const Context& context) {
    Volume& to = *copy.target.volume;
    // First, so that a source that cannot be read costs the target nothing.
    const auto input = SPATE_TRY(copy.source.volume->open(copy.source, Volume::Access::read, 0));
    const uint32_t mode = source.mode & ACCESSPERMS & ~umask_;
    auto output = to.open(copy.target, Volume::Access::create, mode);
    bool is_regular = true;
    if (!output && output.error().code == EEXIST) {
      // Within a tree a symlink is replaced. Writing through it could reach any file, even one of
      // the source.
      const Attributes existing = SPATE_TRY(to.stat(copy.target, !context.tops));
      if (existing.identity.same_as(source.identity)) return fail_same(copy);
      if (existing.is_special() && (context.tops || existing.identity.in_cluster)) {
        return fail_not_regular(copy.target, existing);
      }
      // Likewise a file with other names, which may stand for other files of the source by now.
      if (existing.is_symlink() || (context.tops && existing.is_file() && existing.links > 1)) {
        SPATE_TRY(to.remove(copy.target, false));
        output = to.open(copy.target, Volume::Access::create, mode);
      } else {
        is_regular = existing.is_file();
        output = to.open(copy.target, Volume::Access::overwrite, mode);
      }
    }
    if (!output) return fail(output.error());
    const auto on_written = [this](size_t count) { progress_.add_bytes(count); };
    SPATE_TRY(is_regular && is_sparse(source)
                  ? pump_.copy_sparse(*input, **output, source.length, on_written)
                  : pump_.copy(*input, **output, source.length, on_written));
    SPATE_TRY((*output)->finish());
    return recursive_ && is_regular ? to.apply(copy.target, source) : Result<>{};
  }

  const bool recursive_;
  const uint32_t umask_ = read_umask();
  Progress progress_{"copied"};
  Pump pump_;
  HardLinks hard_links_;
  Crew crew_;
};

}  // namespace

Result<> copy_all(const std::vector<Copy>& copies, bool recursive) {
  return Copier(recursive).run(copies);
}

}  // namespace spate::cli
