// The procedures that read and change directories. Where several errors apply, the order of the
// checks picks the one that Linux gives.
#include <bit>

#include "base/text.h"
#include "cluster/stripe.h"
#include "meta/detachments.h"
#include "meta/naming.h"
#include "meta/procedures.h"
#include "meta/quotas.h"

namespace spate::meta {
namespace {

constexpr size_t max_list_entries = 1024;

Result<Place> resolve_entry(Inodes& inodes, const Caller& caller, InodeId at,
                            std::string_view path) {
  return resolve(inodes, caller, at, path, Follow::never);
}

Result<> check_pattern(const wire::SetLayoutRequestT& request, const cluster::Routing& routing) {
  if (const uint32_t bytes = request.chunk_bytes;
      bytes != 0 && (!std::has_single_bit(bytes) || bytes < wire::min_chunk_bytes ||
                     bytes > wire::max_chunk_bytes)) {
    return fail(EINVAL, "the chunk size must be a power of two from {} to {}",
                format_size(wire::min_chunk_bytes), format_size(wire::max_chunk_bytes));
  }
  if (request.stripe_width > cluster::max_stripe_width) {
    return fail(EINVAL, "a stripe can be {} chains wide at most", cluster::max_stripe_width);
  }
  if (request.chain_table != ChainTableId::none && routing.table(request.chain_table) == nullptr) {
    return fail(postponed, "chain table {} is not known yet", raw(request.chain_table));
  }
  return {};
}

}  // namespace

Result<Inode> add_inode(Context& context, const Caller& caller, const Place& place,
                        wire::FileKind kind, uint32_t mode, uint64_t device) {
  SPATE_TRY(check_attached(context.inodes, place.directory));
  SPATE_TRY(check_access(caller, place.directory, may_write | may_search));
  Inode inode = new_inode(context.fresh_id, kind, context.inodes.now_ns());
  if (is_device(inode)) inode.device = device;
  SPATE_TRY(check_device(caller, inode));
  set_ownership(inode, caller, place.directory, mode);
  SPATE_TRY(add_first_name(context.trees, place.directory, place.name, inode));
  SPATE_TRY(check_quotas(context.trees));
  return inode;
}

Result<wire::InodeReplyT> run(Context& context, const wire::StatRequestT& request) {
  Inode inode = SPATE_TRY(
      resolve_existing(context.inodes, *request.caller, request.at, request.path, request.follow));
  return reply_with(SPATE_TRY(context.inodes.with_attributes(std::move(inode))));
}

Result<wire::ListReplyT> run(Context& context, const wire::ListRequestT& request) {
  if (request.after.size() > wire::max_name_bytes) return refuse(ENAMETOOLONG);
  const Inode directory = SPATE_TRY(context.inodes.load(request.directory));
  if (!is_directory(directory)) return refuse(ENOTDIR);
  // A listing shows attributes, so it takes the right to search too.
  SPATE_TRY(check_access(*request.caller, directory, may_read | may_search));

  const size_t limit =
      request.limit == 0 ? max_list_entries : std::min<size_t>(request.limit, max_list_entries);
  wire::ListReplyT reply;
  reply.parent = directory.parent == InodeId::none ? directory.id : directory.parent;
  const auto add = [&](std::string name, Inode inode) -> Result<> {
    inode = SPATE_TRY(context.inodes.with_attributes(std::move(inode)));
    wire::ListEntryT& listed = *reply.entries.emplace_back(std::make_unique<wire::ListEntryT>());
    listed.name = std::move(name);
    listed.inode = std::make_unique<Inode>(std::move(inode));
    return {};
  };
  if (const InodeId way_down = context.inodes.way_down(directory.id); way_down != InodeId::none) {
    const Inode only_child = SPATE_TRY(context.inodes.load(way_down));
    if (only_child.name > request.after) SPATE_TRY(add(only_child.name, only_child));
    return reply;
  }
  std::vector<Entry> page =
      SPATE_TRY(context.inodes.entries(directory.id, request.after, limit + 1));
  reply.more = page.size() > limit;
  if (reply.more) page.pop_back();
  reply.entries.reserve(page.size());
  for (Entry& entry : page) {
    Inode inode = SPATE_TRY(context.inodes.load(entry));
    SPATE_TRY(add(std::move(entry.name), std::move(inode)));
  }
  return reply;
}

Result<wire::InodeReplyT> run(Context& context, const wire::MakeRequestT& request) {
  const bool makes_symlink = request.kind == wire::FileKind::symlink;
  if (makes_symlink) {
    if (request.symlink_target.empty()) return refuse(ENOENT);
    SPATE_TRY(check_path(request.symlink_target));
  } else if (request.kind == wire::FileKind::file || request.kind > wire::FileKind::MAX) {
    return fail(EINVAL, "that kind of file cannot be made this way");
  }
  const Place place =
      SPATE_TRY(resolve_entry(context.inodes, *request.caller, request.at, request.path));
  if (place.inode) return refuse(EEXIST);
  if (place.has_trailing_slash && request.kind != wire::FileKind::directory) return refuse(ENOENT);

  Inode inode = SPATE_TRY(
      add_inode(context, *request.caller, place, request.kind, request.mode, request.device));
  if (makes_symlink) {
    inode.symlink_target = request.symlink_target;
    inode.length = request.symlink_target.size();
  }
  SPATE_TRY(context.inodes.save(inode));
  return reply_with(std::move(inode));
}

Result<wire::EmptyT> run(Context& context, const wire::RemoveRequestT& request) {
  const Place place =
      SPATE_TRY(resolve_entry(context.inodes, *request.caller, request.at, request.path));
  if (!place.inode) return refuse(ENOENT);
  if (!place.is_entry()) {
    if (!request.directory) return refuse(is_directory(*place.inode) ? EISDIR : EINVAL);
    if (place.name.empty()) return refuse(EBUSY);
    return refuse(place.name == "." ? EINVAL : ENOTEMPTY);
  }
  if (place.has_trailing_slash && !request.directory) {
    return refuse(is_directory(*place.inode) ? EISDIR : ENOTDIR);
  }
  const Inode& inode = *place.inode;
  SPATE_TRY(check_removal(*request.caller, place.directory, inode));
  if (is_directory(inode) != request.directory) return refuse(request.directory ? ENOTDIR : EISDIR);
  if (request.directory && !SPATE_TRY(context.inodes.is_empty(inode.id))) return refuse(ENOTEMPTY);
  SPATE_TRY(drop_name(context.trees, place.directory, place.name, inode));
  return wire::EmptyT{};
}

Result<wire::InodeReplyT> run(Context& context, const wire::SetLayoutRequestT& request) {
  Inodes& inodes = context.inodes;
  const Caller caller = unchecked(*request.caller);
  Inode directory =
      SPATE_TRY(resolve_existing(inodes, caller, request.at, request.path, /*follow=*/true));
  if (!is_directory(directory)) return refuse(ENOTDIR);
  if (!acts_as_owner(caller, directory)) {
    return fail(EPERM, "only its owner or root may set a directory's layout");
  }
  SPATE_TRY(check_pattern(request, *context.routing()));

  wire::Layout pattern = directory.layout;
  if (request.chunk_bytes != 0) pattern.mutate_chunk_bytes(request.chunk_bytes);
  if (request.stripe_width != 0) pattern.mutate_stripe_width(request.stripe_width);
  if (request.chain_table != ChainTableId::none) pattern.mutate_chain_table(request.chain_table);
  if (pattern != directory.layout) {
    directory.layout = pattern;
    directory.ctime_ns = inodes.now_ns();
    SPATE_TRY(inodes.save(directory));
  }
  return reply_with(SPATE_TRY(inodes.with_attributes(std::move(directory))));
}

}  // namespace spate::meta
