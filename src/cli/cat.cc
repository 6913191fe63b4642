// spate cat: writes files to standard output.
#include <cerrno>

#include "cli/commands.h"
#include "cli/file_kinds.h"
#include "cli/places.h"
#include "cli/pump.h"

namespace spate::cli {
namespace {

struct CatFlags {
  ClusterFlags cluster;
  std::vector<std::string> paths;
};

Result<> print_file(const Place& place, Stream& output, const Result<Attributes>& target) {
  const Attributes attributes = SPATE_TRY(place.volume->stat(place, true));
  if (attributes.is_directory()) return fail_system(EISDIR, place.shown);
  if (attributes.is_special()) return fail_not_regular(place, attributes);
  // Appending a file to itself would never reach its end.
  if (target && target->identity.same_as(attributes.identity)) {
    return fail(EINVAL, "{} is also the output", place.shown);
  }
  const auto input = SPATE_TRY(place.volume->open(place, Volume::Access::read, 0));
  return Pump().copy(*input, output, attributes.length, [](size_t) {});
}

Result<> run_cat(const CatFlags& flags) {
  Places places(flags.cluster);
  const std::vector<ResolvedPlace> files = SPATE_TRY(places.resolve_in_clusters(flags.paths, true));
  const std::unique_ptr<Stream> output = make_output_stream();
  const Result<Attributes> target = places.local().stat({.path = "/proc/self/fd/1"}, true);
  SPATE_TRY(
      for_each_place(files, [&](const Place& file) { return print_file(file, *output, target); }));
  return output->finish();
}

}  // namespace

void add_cat(Program& program) {
  Command& command = program.add("cat", "Write files to standard output");
  auto& flags = command.make<CatFlags>();
  command.arguments("PATH", flags.paths, "spate:///dir/file, or a path under a mount").require();
  flags.cluster.declare(command);
  flags.cluster.declare_cache(command);
  command.on_run([&flags] { return run_cat(flags); });
}

}  // namespace spate::cli
