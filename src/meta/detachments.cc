#include "meta/detachments.h"

#include "meta/keys.h"
#include "meta/procedures.h"
#include "meta/records.h"

namespace spate::meta {

// Detaching changes the counter and the directory's inode, so it conflicts with these reads.
Result<> check_attached(Inodes& inodes, const Inode& directory) {
  const uint64_t pending = SPATE_TRY(
      read_counter(inodes.transaction(), keys::detachment_count(), kv::Read::serializable));
  if (pending == 0 || SPATE_TRY(inodes.contains(InodeId::root, directory))) return {};
  return refuse_detached();
}

Result<uint64_t> count_detachments(kv::Store& store) {
  return kv::transact(store, [](kv::Transaction& transaction) {
    return read_counter(transaction, keys::detachment_count(), kv::Read::snapshot);
  });
}

Result<wire::EmptyT> run(Context& context, const wire::DetachRequestT& request) {
  Inodes& inodes = context.inodes;
  const Caller caller = unchecked(*request.caller);
  const Place place = SPATE_TRY(resolve(inodes, caller, request.at, request.path, Follow::never));
  if (!place.inode) return refuse(ENOENT);
  if (!place.is_entry()) return refuse(place.name.empty() ? EBUSY : EINVAL);
  Inode top = *place.inode;
  // Not check_attached(), whose read of the counter would make all detachments conflict.
  if (!SPATE_TRY(inodes.contains(InodeId::root, place.directory))) return refuse_detached();
  SPATE_TRY(check_removal(caller, place.directory, top));
  if (!is_directory(top)) return refuse(ENOTDIR);

  SPATE_TRY(inodes.remove_entry(place.directory, place.name, top));
  top.parent = InodeId::none;
  top.ctime_ns = inodes.now_ns();
  SPATE_TRY(inodes.save(top));

  wire::DetachmentT detachment;
  detachment.caller = std::make_unique<Caller>(caller);
  detachment.parent = place.directory.id;
  detachment.depth = 1;
  kv::Transaction& transaction = inodes.transaction();
  transaction.set(keys::detachment(top.id), wire::encode_record(detachment));
  transaction.set(keys::removal_level(top.id, detachment.depth),
                  wire::encode_record(wire::RemovalLevelT{.directory = top.id}));
  transaction.add(keys::detachment_count(), 1);
  return wire::EmptyT{};
}

}  // namespace spate::meta
