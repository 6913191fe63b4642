// The procedures that open files and change their attributes and lengths.
#include "cluster/stripe.h"
#include "meta/attributes.h"
#include "meta/links.h"
#include "meta/new_layout.h"
#include "meta/procedures.h"
#include "meta/quotas.h"

namespace spate::meta {
namespace {

Result<> check_is_file(const Inode& inode) {
  if (!is_file(inode)) return refuse(is_directory(inode) ? EISDIR : EINVAL);
  return {};
}

Result<> check_length(const Inode& file, uint64_t length) {
  const uint64_t max_bytes = cluster::max_file_bytes(file.layout.chunk_bytes());
  if (length > max_bytes) return fail(EFBIG, "the file cannot be longer than {} bytes", max_bytes);
  return {};
}

Result<> check_not_backed(const Inode& file) {
  if (file.backed) return fail(wire::needs_recall, "the file's bytes are in a bucket");
  return {};
}

Result<> check_can_load(const Inode& file, bool can_load) {
  if (!file.backed || can_load) return {};
  return fail(EPROTONOSUPPORT, "the file is in a bucket, which this client is too old to read");
}

// Says whether the file was on its way to being released.
bool keep_for_writer(Inode& file) { return std::exchange(file.release_mark, 0) != 0; }

void note_new_data(const Context& context, Inode& file) {
  file.mtime_ns = file.ctime_ns = context.inodes.now_ns();
  ++file.data_version;
}

Result<> resize(Context& context, Inode& file, uint64_t length) {
  const Usage before = usage_of(file);
  file.length = length;
  file.allocated_bytes = std::min(file.allocated_bytes, length);
  return context.trees.charge(file.tree, usage_of(file) + -before);
}

// Overwrites count as new bytes, and a repeated publish counts twice. So the estimate can be far
// off, and only a truncation may take it back to zero.
uint64_t estimate_allocation(const Inode& file, const wire::PublishRequestT& request, bool grew) {
  const uint64_t added =
      file.allocated_bytes + std::min(request.written_bytes, UINT64_MAX - file.allocated_bytes);
  const uint64_t least = added > 0 || grew ? 1 : 0;
  return std::min(file.length, std::max(added - std::min(added, request.punched_bytes), least));
}

Result<wire::InodeReplyT> reply_with_room(Context& context, Inode file) {
  const std::optional<uint64_t> room = SPATE_TRY(room_bytes(context.trees, file));
  wire::InodeReplyT reply = reply_with(std::move(file));
  reply.room_bytes = room;
  return reply;
}

Result<> set_length(Context& context, const Caller& caller, Inode& file, uint64_t length) {
  SPATE_TRY(check_length(file, length));
  if (length != 0) SPATE_TRY(check_not_backed(file));
  // A cut at or below an unfinished one replaces it, which is the way out if that can never finish.
  if (length > file.length) SPATE_TRY(check_not_cutting(context, file));
  // Even when the file grows there may be bytes to cut: those written but not yet published.
  if (file.write_reach > 0 || file.backed) start_epoch(context.inodes, file);
  file.backed = false;
  SPATE_TRY(resize(context, file, length));
  SPATE_TRY(check_quotas(context.trees));
  note_new_data(context, file);
  drop_privileges_on_write(file, caller);
  return drop_capabilities(context.inodes, file);
}

Result<wire::OpenReplyT> create(Context& context, const wire::OpenRequestT& request,
                                const Place& place) {
  Inode file =
      SPATE_TRY(add_inode(context, *request.caller, place, wire::FileKind::file, request.mode));
  file.layout = SPATE_TRY(layout_for(context, place.directory.layout));
  file.epoch = Epoch::first;
  file.write_reach = request.write ? 1 : 0;
  SPATE_TRY(context.inodes.save(file));
  return reply_with_grant(context, std::move(file), request.write);
}

}  // namespace

// Until a cut is finished, old bytes lie past the length, and growing the file would show them.
Result<> check_not_cutting(Context& context, const Inode& file) {
  if (!file.cutting) return {};
  context.unfinished_cut = file.id;
  return fail(postponed, "the file is being truncated");
}

Result<wire::Layout> layout_for(const Context& context, const wire::Layout& pattern) {
  const cluster::RoutingPtr routing = context.routing();
  const wire::ChainTableT* table = routing->table(pattern.chain_table());
  if (table == nullptr || table->chains.empty()) {
    return fail(postponed, "storage nodes are missing: too few have joined to form a chain");
  }
  return new_layout(pattern, context.fresh_id, *routing);
}

Result<wire::OpenReplyT> reply_with_grant(Context& context, Inode file, bool write) {
  if (write) SPATE_TRY(check_mutable(file));
  wire::OpenReplyT reply;
  if (write) reply.room_bytes = SPATE_TRY(room_bytes(context.trees, file));
  reply.grant = std::make_unique<wire::GrantT>();
  reply.grant->inode = file.id;
  reply.grant->epoch = file.epoch;
  reply.grant->backed = file.backed;
  reply.grant->expires_s = context.grant_expires_s;
  reply.grant->write_reach = write ? file.write_reach : 0;
  reply.inode = std::make_unique<Inode>(std::move(file));
  return reply;
}

Result<wire::OpenReplyT> run(Context& context, const wire::OpenRequestT& request) {
  const Caller& caller = *request.caller;
  const bool must_be_new = request.create && request.exclusive;
  Place place = SPATE_TRY(resolve(context.inodes, caller, request.at, request.path,
                                  must_be_new ? Follow::never : Follow::always));
  if (request.create) {
    if (place.has_trailing_slash) return refuse(EISDIR);
    if (!place.inode) return create(context, request, place);
    if (must_be_new) return refuse(EEXIST);
  }

  Inode file = SPATE_TRY(existing(std::move(place)));
  if (is_symlink(file)) return refuse(ELOOP);
  if (is_directory(file)) return refuse(EISDIR);
  SPATE_TRY(check_access(
      caller, file,
      (request.read ? may_read : 0) | (request.write || request.truncate ? may_write : 0)));
  if (!is_file(file)) return fail(ENXIO, "it is a special file, which only a mount can open");
  if (request.write && !request.truncate) SPATE_TRY(check_not_cutting(context, file));
  if (request.truncate) SPATE_TRY(set_length(context, caller, file, 0));
  SPATE_TRY(check_can_load(file, request.can_load));
  // A backed file is recalled only when it has to be, since a mount truncates after it opens.
  const bool write = request.write && !file.backed;
  const bool widens = write && file.write_reach == 0;
  if (widens) file.write_reach = 1;
  if ((write && keep_for_writer(file)) || widens || request.truncate)
    SPATE_TRY(context.inodes.save(file));
  return reply_with_grant(context, std::move(file), write);
}

Result<wire::OpenReplyT> run(Context& context, const wire::GrantRequestT& request) {
  Inode file = SPATE_TRY(context.inodes.load(request.inode));
  SPATE_TRY(check_is_file(file));
  const uint32_t reach = std::min(request.write_reach, file.layout.stripe_width());
  SPATE_TRY(check_can_load(file, request.can_load));
  if (reach > 0) {
    SPATE_TRY(check_mutable(file));
    if (file.backed)
      return fail(EPERM, "the file was released to its bucket while this client was silent");
    SPATE_TRY(check_not_cutting(context, file));
  }
  if ((reach > 0 && keep_for_writer(file)) || reach > file.write_reach) {
    file.write_reach = std::max(reach, file.write_reach);
    SPATE_TRY(context.inodes.save(file));
  }
  return reply_with_grant(context, std::move(file), reach > 0);
}

Result<wire::InodeReplyT> run(Context& context, const wire::ChangeRequestT& request) {
  Inodes& inodes = context.inodes;
  Inode inode = SPATE_TRY(
      resolve_existing(inodes, *request.caller, request.at, request.path, request.follow));
  if (request.length) SPATE_TRY(check_is_file(inode));
  if (request.mode && is_symlink(inode)) return refuse(EOPNOTSUPP);
  SPATE_TRY(check_change(request, inode));

  if (request.length) SPATE_TRY(set_length(context, *request.caller, inode, *request.length));
  if (request.mode || request.uid || request.gid) SPATE_TRY(inodes.break_routes(inode));
  change_ownership(inode, request);
  if ((request.uid || request.gid) && !is_directory(inode)) {
    SPATE_TRY(drop_capabilities(inodes, inode));
  }
  if (request.atime_now || request.atime_ns) {
    inode.atime_ns = request.atime_now ? inodes.now_ns() : *request.atime_ns;
  }
  if (request.mtime_now || request.mtime_ns) {
    inode.mtime_ns = request.mtime_now ? inodes.now_ns() : *request.mtime_ns;
    if (is_directory(inode)) inodes.forget_modification(inode.id);
  }
  inode.ctime_ns = inodes.now_ns();
  SPATE_TRY(inodes.save(inode));
  return reply_with(SPATE_TRY(inodes.with_attributes(std::move(inode))));
}

Result<wire::InodeReplyT> run(Context& context, const wire::PublishRequestT& request) {
  Inode file = SPATE_TRY(context.inodes.load(request.inode));
  SPATE_TRY(check_is_file(file));
  if (request.epoch > file.epoch) {
    return fail(EINVAL, "epoch {} was never granted", raw(request.epoch));
  }
  SPATE_TRY(check_mutable(file));
  if (request.epoch < file.sealed_epoch || file.backed) {
    return fail(EPERM, "the file was sealed or released while it was being written");
  }
  const uint64_t old_length = file.length;
  // An older epoch's length is void, but what it wrote below the cut is still news to caches.
  if (request.epoch == file.epoch) {
    SPATE_TRY(check_length(file, request.length));
    SPATE_TRY(check_not_cutting(context, file));
    // The data is stored already, so no quota refuses it.
    SPATE_TRY(resize(context, file, std::max(file.length, request.length)));
  }
  file.allocated_bytes = estimate_allocation(file, request, file.length > old_length);
  note_new_data(context, file);
  SPATE_TRY(context.inodes.save(file));
  return reply_with_room(context, std::move(file));
}

Result<wire::InodeReplyT> run(Context& context, const wire::AllocateRequestT& request) {
  Inode file = SPATE_TRY(context.inodes.load(request.inode));
  SPATE_TRY(check_is_file(file));
  SPATE_TRY(check_mutable(file));
  SPATE_TRY(check_length(file, request.length));
  if (request.length > file.length) {
    SPATE_TRY(check_not_backed(file));
    SPATE_TRY(check_not_cutting(context, file));
    SPATE_TRY(resize(context, file, request.length));
    SPATE_TRY(check_quotas(context.trees));
    note_new_data(context, file);
    SPATE_TRY(context.inodes.save(file));
  }
  return reply_with_room(context, std::move(file));
}

}  // namespace spate::meta
