// The procedure that seals and unseals. The long parts of either are left to the Sealer.
#include "cluster/stripe.h"
#include "meta/detachments.h"
#include "meta/keys.h"
#include "meta/naming.h"
#include "meta/procedures.h"
#include "meta/records.h"
#include "meta/seals.h"

namespace spate::meta {
namespace {

// For all the paths and obstacles of a reply, which is stored as the request's outcome.
constexpr size_t max_status_text_bytes = 64 * kib;

struct LiveSeal {
  SealId id;
  Seal record;
};

Result<std::vector<LiveSeal>> seals_over(Inodes& inodes, const Inode& inode) {
  std::vector<LiveSeal> seals;
  for (const uint64_t id : inode.seals) {
    std::optional<Seal> record = SPATE_TRY(read_seal(inodes.transaction(), SealId{id}));
    if (record) seals.push_back({SealId{id}, *std::move(record)});
  }
  return seals;
}

// Nothing is queued again once both queues are empty, so a snapshot will do.
Result<bool> is_frozen(kv::Transaction& transaction, SealId id) {
  for (const kv::KeyRange& queue : {keys::fence_batches(id), keys::freezes(id)}) {
    if (!SPATE_TRY(transaction.get_range(queue, 1, kv::Read::snapshot)).empty()) return false;
  }
  return true;
}

Result<wire::SealState> state_of(Inodes& inodes, const LiveSeal& seal, const Inode& manifest) {
  using enum wire::SealState;
  if (seal.record.revoked) return unsealing;
  if (seal.record.obstacle) return blocked;
  if (seal.record.committed) return manifest.cutting ? frozen : sealed;
  return SPATE_TRY(is_frozen(inodes.transaction(), seal.id)) ? frozen : freezing;
}

// An empty one if it is damaged or lost, which must not keep the tree from being unsealed.
Result<Inode> manifest_to_show(Inodes& inodes, SealId id) {
  Result<std::optional<Inode>> manifest = inodes.find(manifest_of(id));
  if (!manifest && is_damage(manifest.error())) return Inode{};
  return SPATE_TRY(std::move(manifest)).value_or(Inode{});
}

Result<wire::SealStatusT> status_of(Inodes& inodes, LiveSeal seal, size_t text_bytes) {
  const auto counter = [&](const std::string& key) {
    return read_counter(inodes.transaction(), key, kv::Read::snapshot);
  };
  const Inode manifest = SPATE_TRY(manifest_to_show(inodes, seal.id));
  wire::SealStatusT status;
  status.seal = seal.id;
  status.top = seal.record.top;
  status.path = SPATE_TRY(path_to(inodes, status.top));
  status.state = SPATE_TRY(state_of(inodes, seal, manifest));
  status.inodes = SPATE_TRY(counter(keys::seal_inodes(seal.id)));
  status.unfenced_files = SPATE_TRY(counter(keys::seal_unfenced(seal.id)));
  status.clients = SPATE_TRY(counter(keys::revocation(seal.id)));
  status.manifest_bytes = manifest.length;
  status.manifest_epoch = manifest.epoch;
  status.obstacle = std::move(seal.record.obstacle);
  keep_end(status.path, text_bytes / 2);
  if (status.obstacle) keep_end(status.obstacle->message, text_bytes / 2);
  return status;
}

Result<> make_manifest(Context& context, const Inode& top) {
  Inode manifest = new_inode(context.fresh_id, wire::FileKind::file, context.inodes.now_ns());
  manifest.links = 0;
  manifest.tree = InodeId::root;
  manifest.epoch = Epoch::first;
  // As wide as may be, whatever suits the tree's own files: every client reads it.
  const wire::Layout pattern(/*seed=*/0, cluster::default_chunk_bytes, top.layout.chain_table(),
                             /*table_size=*/0, cluster::default_stripe_width);
  manifest.layout = SPATE_TRY(layout_for(context, pattern));
  return context.inodes.save(manifest);
}

Result<> begin_seal(Context& context, const Caller& caller, Inode top,
                    const std::optional<LiveSeal>& earlier) {
  kv::Transaction& transaction = context.inodes.transaction();
  if (earlier) {
    if (!earlier->record.obstacle) return {};
    end_seal(transaction, earlier->id);
    std::erase(top.seals, raw(earlier->id));
  }
  SPATE_TRY(check_attached(context.inodes, top));
  SPATE_TRY(make_manifest(context, top));
  SPATE_TRY(raise_format(transaction, format_with_seals));

  const SealId id{raw(context.fresh_id)};
  Seal seal;
  seal.top = top.id;
  seal.caller = std::make_unique<Caller>(caller);
  write_seal(transaction, id, seal);
  Freezing freezing(context.inodes, id);
  SPATE_TRY(freezing.freeze(std::move(top), caller));
  freezing.finish();
  return {};
}

Result<> empty_manifest(Inodes& inodes, const LiveSeal& seal) {
  Inode manifest = SPATE_TRY(inodes.load(manifest_of(seal.id)));
  if (seal.record.committed ||
      SPATE_TRY(state_of(inodes, seal, manifest)) != wire::SealState::frozen) {
    return {};
  }
  manifest.length = manifest.allocated_bytes = 0;
  ++manifest.data_version;
  inodes.begin_cut(manifest);
  manifest.sealed_epoch = manifest.epoch;
  return inodes.save(manifest);
}

Result<> commit_manifest(Context& context, LiveSeal seal, Epoch written_in) {
  Inodes& inodes = context.inodes;
  Inode manifest = SPATE_TRY(inodes.load(manifest_of(seal.id)));
  if (seal.record.committed) return check_not_cutting(context, manifest);
  // Only empty_manifest() sets the sealed epoch, so this also shows that the tree is frozen.
  if (written_in != manifest.epoch || written_in != manifest.sealed_epoch) return {};
  if (manifest.length == 0) return fail(EINVAL, "its manifest has not been written");
  add_seal(inodes, manifest, seal.id);
  inodes.save_bookkeeping(manifest);
  seal.record.committed = true;
  write_seal(inodes.transaction(), seal.id, seal.record);
  return {};
}

void revoke_seal(kv::Transaction& transaction, LiveSeal seal) {
  if (!seal.record.committed) return end_seal(transaction, seal.id);
  if (std::exchange(seal.record.revoked, true)) return;
  write_seal(transaction, seal.id, seal.record);
  transaction.set(keys::revocation(seal.id), kv::encode_counter(0));
}

Result<> act_on_seal(Context& context, const wire::SealRequestT& request, const Inode& top) {
  using enum wire::SealAction;
  const Caller caller = unchecked(*request.caller);
  if (request.action > MAX) return refuse(EINVAL);
  if (!is_directory(top)) return refuse(ENOTDIR);
  if (!acts_as_owner(caller, top)) {
    return fail(EPERM, "only its owner or root may seal or unseal a directory");
  }
  std::optional<LiveSeal> own;
  std::vector<LiveSeal> seals = SPATE_TRY(seals_over(context.inodes, top));
  for (LiveSeal& seal : seals) {
    if (seal.record.top == top.id) own = std::move(seal);
  }

  if (request.action == begin) return begin_seal(context, caller, top, own);
  if (!own || own->id != request.seal) return {};
  if (request.action == write) return empty_manifest(context.inodes, *own);
  if (request.action == commit) return commit_manifest(context, *std::move(own), request.epoch);
  revoke_seal(context.inodes.transaction(), *std::move(own));
  return {};
}

}  // namespace

Result<wire::SealReplyT> run(Context& context, const wire::SealRequestT& request) {
  Inodes& inodes = context.inodes;
  Inode inode = SPATE_TRY(resolve_existing(inodes, unchecked(*request.caller), request.at,
                                           request.path, /*follow=*/true));
  if (request.action != wire::SealAction::show) {
    SPATE_TRY(act_on_seal(context, request, inode));
    inode = SPATE_TRY(inodes.load(inode.id));
  }
  wire::SealReplyT reply;
  std::vector<LiveSeal> seals = SPATE_TRY(seals_over(inodes, inode));
  for (LiveSeal& seal : seals) {
    wire::SealStatusT status =
        SPATE_TRY(status_of(inodes, std::move(seal), max_status_text_bytes / seals.size()));
    reply.seals.push_back(std::make_unique<wire::SealStatusT>(std::move(status)));
  }
  return reply;
}

}  // namespace spate::meta
