#include "meta/seal_audit.h"

#include "meta/keys.h"
#include "meta/record_audit.h"
#include "meta/records.h"

namespace spate::meta {

Result<> SealAudit::check_seal(SealId id) {
  const Result<std::optional<Seal>> stored = read_seal(transaction_, id);
  if (!stored) {
    if (!is_damage(stored.error())) return fail(stored.error());
    report_(manifest_of(id), stored.error().message);
    return {};
  }
  const std::optional<Seal>& seal = *stored;
  if (!seal) return {};

  const StoredInode top = SPATE_TRY(read_inode_at(transaction_, keys::place_of(seal->top)));
  if (top.damage.empty() && (!top.inode || !has_seal(*top.inode, id))) {
    report_(seal->top, fmt::format("seal {} has it as its top, which it is not", raw(id)));
  }
  const auto [manifest, damage] =
      SPATE_TRY(read_inode_at(transaction_, keys::place_of(manifest_of(id))));
  if (!manifest || SPATE_TRY(has(keys::orphan(manifest_of(id))))) {
    report_(seal->top, "the manifest of its seal is missing, damaged or about to be reclaimed");
  } else if (seal->committed != has_seal(*manifest, id)) {
    report_(seal->top, "its seal and its manifest disagree on whether that is complete");
  }
  if (seal->revoked != SPATE_TRY(has(keys::revocation(id)))) {
    report_(seal->top, "its seal and the queue of revocations disagree");
  }
  return {};
}

Result<> SealAudit::check_counter(const kv::KeyValue& record) {
  const SealId id = keys::seal_in(record.key);
  if (!SPATE_TRY(is_alive(id))) {
    report_(InodeId::none, fmt::format("seal {} has a counter, but no record", raw(id)));
  } else if (!kv::decode_counter(record.value)) {
    report_(InodeId::none, fmt::format("a counter of seal {} is unreadable", raw(id)));
  }
  return {};
}

Result<> SealAudit::check_file(const Inode& file) {
  if (file.write_reach == 0 || file.sealed_epoch == file.epoch) return {};
  for (const uint64_t id : file.seals) {
    if (!SPATE_TRY(is_alive(SealId{id}))) continue;
    report_(file.id, "it is sealed, but its writers are not shut out");
    break;
  }
  return {};
}

Result<> SealAudit::check_entry(const Inode& directory, std::string_view name, const Inode& child) {
  for (const uint64_t number : directory.seals) {
    const SealId id{number};
    if (has_seal(child, id) || !SPATE_TRY(is_alive(id))) continue;
    const auto cursor = read_record<wire::DirectoryCursorT>(
        transaction_, keys::freeze(id, directory.id), "a seal's cursor", kv::Read::snapshot);
    if (!cursor) {
      if (!is_damage(cursor.error())) return fail(cursor.error());
    } else if (const auto& queued = *cursor; !queued || name <= queued->after) {
      report_(child.id, fmt::format("it lacks seal {}, which its directory has", number));
    }
  }
  return {};
}

Result<bool> SealAudit::has(std::string_view key) {
  return SPATE_TRY(transaction_.get(key, kv::Read::snapshot)).has_value();
}

Result<bool> SealAudit::is_alive(SealId id) {
  if (const auto known = alive_.find(id); known != alive_.end()) return known->second;
  const bool is_found = SPATE_TRY(has(keys::seal(id)));
  return alive_[id] = is_found;
}

}  // namespace spate::meta
