// spate layout: shows how a file is cut and spread, or sets that for a directory's new files.
#include <bit>

#include "base/text.h"
#include "cli/cluster_file.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cluster/stripe.h"
#include "wire/storage.h"

namespace spate::cli {
namespace {

struct LayoutFlags {
  ClusterFlags cluster;
  std::string path;
  client::LayoutChange change;
  bool json = false;
};

Value as_chunk_size(uint32_t& into) {
  return {"SIZE", [&into](std::string_view text) -> Result<> {
            const uint64_t size = SPATE_TRY(parse_size(text));
            if (size < wire::min_chunk_bytes || size > wire::max_chunk_bytes ||
                !std::has_single_bit(size)) {
              return fail(EINVAL, "'{}' is not a power of two from {} to {}", text,
                          format_size(wire::min_chunk_bytes), format_size(wire::max_chunk_bytes));
            }
            into = static_cast<uint32_t>(size);
            return {};
          }};
}

Result<> print_layout(const LayoutFlags& flags, const wire::Layout& layout, uint32_t replicas) {
  if (!flags.json) {
    return print(fmt::format("Chunk size:   {}\nStripe width: {}\nReplicas:     {}\n",
                             format_size(layout.chunk_bytes()), layout.stripe_width(), replicas));
  }
  JsonObject object;
  return print_json(object.set("path", flags.path)
                        .set("chunk_bytes", layout.chunk_bytes())
                        .set("stripe_width", layout.stripe_width())
                        .set("replicas", replicas));
}

Result<> run_layout(const LayoutFlags& flags) {
  const client::LayoutChange& change = flags.change;
  const bool sets = change.chunk_bytes != 0 || change.stripe_width != 0 || change.replicas != 0;
  ClusterFile file = SPATE_TRY(ClusterFile::find(
      flags.cluster, flags.path, sets ? ClusterFile::Intent::change : ClusterFile::Intent::show));
  const bool is_directory = file.inode.kind == wire::FileKind::directory;
  if (!is_directory && file.inode.kind != wire::FileKind::file) {
    return fail(EINVAL, "{} holds no data, and so has no layout", flags.path);
  }
  if (sets && !is_directory) {
    return fail(ENOTDIR, "{}: a file keeps its layout; set a directory's, and copy the file there",
                flags.path);
  }
  if (sets) {
    file.inode =
        SPATE_TRY(about(flags.path, file.client->set_layout(file.caller, file.location(), change)));
  }
  const wire::Layout& layout = file.inode.layout;
  return print_layout(flags, layout, SPATE_TRY(file.client->replicas_of(layout)));
}

}  // namespace

void add_layout(Program& program) {
  Command& command = program.add("layout", "Show a layout, or set that of a directory's new files");
  auto& flags = command.make<LayoutFlags>();
  command.argument("PATH", flags.path, "spate:///dir, or a path under a mount").require();
  command.option("--chunk-size", as_chunk_size(flags.change.chunk_bytes),
                 "The pieces that a file is cut into");
  command.option("--stripe-width",
                 as_number(flags.change.stripe_width, 1, cluster::max_stripe_width),
                 "How many chains a file is spread over");
  command.option("--replicas", as_number(flags.change.replicas, 1, wire::max_replicas),
                 "How many copies of each chunk are kept");
  command.toggle("--json", flags.json, "Print one JSON object");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_layout(flags); });
}

}  // namespace spate::cli
