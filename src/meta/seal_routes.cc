// The procedure that leads a client from a path to the manifest of the sealed tree that it enters.
#include "meta/procedures.h"
#include "meta/seals.h"

namespace spate::meta {
namespace {

// A longer way into a tree is left to the servers.
constexpr size_t max_route_inodes = 1024;

struct UsableSeal {
  SealId id;
  Inode top;
  Inode manifest;
};

// The seals over what the lookup found, which may or may not have followed a last symlink.
Result<std::vector<UsableSeal>> usable_seals_at(Inodes& inodes,
                                                const wire::FindSealRequestT& request) {
  const auto find = [&](bool follow) {
    return resolve_existing(inodes, *request.caller, request.at, request.path, follow);
  };
  Inode found = SPATE_TRY(find(false));
  if (is_symlink(found) && found.seals.empty()) found = SPATE_TRY(find(true));

  std::vector<UsableSeal> usable;
  for (const uint64_t number : found.seals) {
    const SealId id{number};
    const std::optional<Seal> seal = SPATE_TRY(read_seal(inodes.transaction(), id));
    if (!seal || !is_usable(*seal)) continue;
    Inode manifest = SPATE_TRY(inodes.load(manifest_of(id)));
    if (manifest.cutting) continue;
    Inode top = SPATE_TRY(inodes.load(seal->top));
    usable.push_back({id, std::move(top), std::move(manifest)});
  }
  return usable;
}

// Null if none of them covers the inode.
const UsableSeal* outermost_over(const Inode& inode, const std::vector<UsableSeal>& seals) {
  const UsableSeal* outermost = nullptr;
  for (const UsableSeal& seal : seals) {
    if (has_seal(inode, seal.id) && (outermost == nullptr || has_seal(outermost->top, seal.id))) {
      outermost = &seal;
    }
  }
  return outermost;
}

}  // namespace

Result<wire::FindSealReplyT> run(Context& context, const wire::FindSealRequestT& request) {
  Inodes& inodes = context.inodes;
  const std::vector<UsableSeal> seals = SPATE_TRY(usable_seals_at(inodes, request));
  wire::FindSealReplyT reply;
  if (seals.empty()) return reply;

  const std::string_view path = request.path;
  Inode reached = SPATE_TRY(inodes.load(path.starts_with('/') ? InodeId::root : request.at));
  std::vector<InodeId> passed;
  size_t prefix_bytes = 0;
  const UsableSeal* seal = outermost_over(reached, seals);
  while (seal == nullptr) {
    const size_t start = path.find_first_not_of('/', prefix_bytes);
    if (start == std::string_view::npos) return reply;
    prefix_bytes = std::min(path.find('/', start), path.size());
    Place place =
        SPATE_TRY(resolve(inodes, *request.caller, reached.id,
                          path.substr(start, prefix_bytes - start), Follow::always, &passed));
    reached = SPATE_TRY(existing(std::move(place)));
    if (!is_directory(reached) || passed.size() > max_route_inodes) return reply;
    seal = outermost_over(reached, seals);
  }

  for (const InodeId id : passed) SPATE_TRY(inodes.watch(id));
  wire::OpenReplyT manifest = SPATE_TRY(reply_with_grant(context, seal->manifest, /*write=*/false));
  reply.seal = seal->id;
  reply.manifest = std::make_unique<wire::OpenReplyT>(std::move(manifest));
  reply.top = seal->top.id;
  reply.prefix_bytes = static_cast<uint32_t>(prefix_bytes);
  reply.entry = reached.id;
  reply.route_generation = SPATE_TRY(route_generation(inodes.transaction()));
  return reply;
}

}  // namespace spate::meta
