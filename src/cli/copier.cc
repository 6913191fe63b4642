#include "cli/copier.h"

#include <cerrno>

#include "cli/crew.h"
#include "cli/progress.h"
#include "cli/pump.h"

namespace spate::cli {
namespace {

// Reading the umask means setting it, so do it before any thread makes files.
uint32_t read_umask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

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
    } else if (source.is_file() || !recursive_) {
      SPATE_TRY(copy_file(copy, source, context));
    } else {
      return fail(ENOTSUP, "{} is not a file, a directory or a symlink", copy.source.shown);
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

  Result<> copy_symlink(const Copy& copy, const Attributes& source) {
    Volume& to = *copy.target.volume;
    Result<> made = to.make_symlink(copy.target, source.symlink_target);
    if (!made && made.error().code == EEXIST) {
      const Identity existing = SPATE_TRY(to.stat(copy.target, false)).identity;
      const Result<Attributes> pointed_at = copy.source.volume->stat(copy.source, true);
      if (existing.same_as(source.identity)) return fail_same(copy);
      if (pointed_at && existing.same_as(pointed_at->identity)) return fail_same(copy);
      SPATE_TRY(to.remove(copy.target, false));
      made = to.make_symlink(copy.target, source.symlink_target);
    }
    return made ? to.apply(copy.target, source) : made;
  }

  Result<> copy_file(const Copy& copy, const Attributes& source, const Context& context) {
    Volume& to = *copy.target.volume;
    // First, so that a source that cannot be read costs the target nothing.
    const auto input = SPATE_TRY(copy.source.volume->open(copy.source, Volume::Access::read, 0));
    const uint32_t mode = source.mode & ACCESSPERMS & ~umask_;
    auto output = to.open(copy.target, Volume::Access::create, mode);
    bool keeps_attributes = recursive_;
    if (!output && output.error().code == EEXIST) {
      // Within a tree a symlink is replaced. Writing through it could reach any file, even one of
      // the source.
      const Attributes existing = SPATE_TRY(to.stat(copy.target, !context.tops));
      if (existing.identity.same_as(source.identity)) return fail_same(copy);
      if (existing.is_symlink()) {
        SPATE_TRY(to.remove(copy.target, false));
        output = to.open(copy.target, Volume::Access::create, mode);
      } else {
        keeps_attributes = recursive_ && existing.is_file();  // Never those of a device.
        output = to.open(copy.target, Volume::Access::overwrite, mode);
      }
    }
    if (!output) return fail(output.error());
    SPATE_TRY(pump_.copy(*input, **output, source.length,
                         [this](size_t count) { progress_.add_bytes(count); }));
    SPATE_TRY((*output)->finish());
    return keeps_attributes ? to.apply(copy.target, source) : Result<>{};
  }

  const bool recursive_;
  const uint32_t umask_ = read_umask();
  Progress progress_{"copied"};
  Pump pump_;
  Crew crew_;
};

}  // namespace

Result<> copy_all(const std::vector<Copy>& copies, bool recursive) {
  return Copier(recursive).run(copies);
}

}  // namespace spate::cli
