// spate ls: lists directories, as the pages arrive.
#include <fmt/chrono.h>
#include <sys/sysmacros.h>

#include <ctime>

#include "cli/commands.h"
#include "cli/file_kinds.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/places.h"

namespace spate::cli {
namespace {

struct LsFlags {
  ClusterFlags cluster;
  std::vector<std::string> paths;
  bool long_format = false;
  bool json = false;
};

std::string mode_text(const Attributes& attributes) {
  std::string text = "-rwxrwxrwx";
  text[0] = kind_names(attributes).letter;
  for (size_t bit = 0; bit < 9; ++bit) {
    if ((attributes.mode >> bit & 1) == 0) text[9 - bit] = '-';
  }
  if ((attributes.mode & S_ISUID) != 0) text[3] = text[3] == 'x' ? 's' : 'S';
  if ((attributes.mode & S_ISGID) != 0) text[6] = text[6] == 'x' ? 's' : 'S';
  if ((attributes.mode & S_ISVTX) != 0) text[9] = text[9] == 'x' ? 't' : 'T';
  return text;
}

std::string size_text(const Attributes& attributes) {
  if (!attributes.is_device()) return std::to_string(attributes.length);
  return fmt::format("{}, {}", major(attributes.device), minor(attributes.device));
}

std::string time_text(int64_t nanoseconds) {
  const std::time_t seconds = unix_seconds(WallTime(Duration(nanoseconds)));
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::localtime(seconds));
}

std::string json_text(const std::string& name, const std::string& path,
                      const Attributes& attributes) {
  JsonObject entry;
  entry.set("name", name)
      .set("path", path)
      .set("type", kind_names(attributes).in_json)
      .set("size", attributes.length)
      .set("mode", attributes.mode & ALLPERMS)
      .set("uid", attributes.uid)
      .set("gid", attributes.gid)
      .set("links", attributes.links)
      .set("inode", attributes.identity.inode)
      .set("mtime_ns", attributes.mtime_ns);
  if (attributes.is_symlink()) entry.set("target", attributes.symlink_target);
  if (attributes.is_device()) {
    entry.set("major", major(attributes.device)).set("minor", minor(attributes.device));
  }
  return entry.text();
}

class Listing {
 public:
  explicit Listing(const LsFlags& flags)
      : flags_(flags), pending_(flags.json ? R"({"entries":[)" : "") {}

  Result<> add(const Place& place) {
    Result<Attributes> found = place.volume->stat(place, !flags_.long_format);
    if (!found && !flags_.long_format) found = place.volume->stat(place, false);  // It may dangle.
    const Attributes attributes = SPATE_TRY(std::move(found));
    if (!attributes.is_directory()) {
      return add_entry(flags_.json ? last_name(place.shown) : place.shown, place.shown, attributes);
    }
    if (flags_.paths.size() > 1 && !flags_.json) {
      pending_ +=
          fmt::format("{}{}:\n", std::exchange(started_, true) ? "\n" : "", displayed(place.shown));
    }
    return place.volume->list(place, attributes,
                              [&](const std::string& name, Result<Attributes> entry) -> Result<> {
                                if (!entry) return fail(entry.error());
                                return add_entry(name, join_path(place.shown, name), *entry);
                              });
  }

  Result<> finish() { return print(flags_.json ? pending_ + "]}\n" : pending_); }

 private:
  Result<> add_entry(const std::string& name, const std::string& path, const Attributes& entry) {
    if (flags_.json) {
      pending_ += (started_ ? "," : "") + json_text(name, path, entry);
    } else if (flags_.long_format) {
      pending_ += fmt::format("{} {:>2} {:>5} {:>5} {:>13} {} {}{}{}\n", mode_text(entry),
                              entry.links, entry.uid, entry.gid, size_text(entry),
                              time_text(entry.mtime_ns), displayed(name),
                              entry.is_symlink() ? " -> " : "", displayed(entry.symlink_target));
    } else {
      pending_ += displayed(name) + "\n";
    }
    started_ = true;
    return pending_.size() < 64 * kib ? Result<>{} : print(std::exchange(pending_, {}));
  }

  const LsFlags& flags_;
  std::string pending_;
  bool started_ = false;
};

Result<> run_ls(LsFlags& flags) {
  if (flags.paths.empty()) flags.paths = {"spate:///"};
  Places places(flags.cluster);
  const auto listed = SPATE_TRY(places.resolve_in_clusters(flags.paths, !flags.long_format));
  Listing listing(flags);
  Result<> outcome = for_each_place(listed, [&](const Place& place) { return listing.add(place); });
  SPATE_TRY(listing.finish());
  return outcome;
}

}  // namespace

void add_ls(Program& program) {
  Command& command = program.add("ls", "List directories");
  auto& flags = command.make<LsFlags>();
  command.arguments("PATH", flags.paths,
                    "spate:///dir, or a path under a mount (default: spate:///)");
  command.toggle("-l,--long", flags.long_format, "Show modes, owners, sizes and times");
  command.toggle("--json", flags.json, "Print JSON");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_ls(flags); });
}

}  // namespace spate::cli
