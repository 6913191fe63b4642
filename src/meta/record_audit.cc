#include "meta/record_audit.h"

#include <cerrno>

#include "base/random.h"
#include "cluster/stripe.h"
#include "meta/attributes.h"
#include "meta/keys.h"
#include "meta/links.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

constexpr size_t max_attribute_bytes_read = 8 * mib;
constexpr size_t max_detachments_counted = 16384;

StoredInode decode_inode(std::string_view stored, uint64_t place) {
  Result<Inode> inode = wire::decode_record<Inode>(stored, "its record");
  if (!inode) return {.damage = inode.error().message};
  if (keys::place_of(inode->id) != place) {
    return {.damage = fmt::format("its record is that of inode {}", raw(inode->id))};
  }
  if (inode->kind > wire::FileKind::MAX) return {.damage = "its record is of no known kind"};
  return {.inode = *std::move(inode)};
}

bool is_valid_name(std::string_view name) {
  return !name.empty() && name.size() <= wire::max_name_bytes && name != "." && name != ".." &&
         !name.contains('/') && !name.contains('\0');
}

}  // namespace

Result<StoredInode> read_inode_at(kv::Transaction& transaction, uint64_t place) {
  const auto stored = SPATE_TRY(transaction.get(keys::inode_at(place), kv::Read::snapshot));
  return stored ? decode_inode(*stored, place) : StoredInode{};
}

Result<std::optional<wire::InodeClaim>> claim_of(kv::Transaction& transaction, const Inode& inode) {
  const uint64_t place = keys::place_of(inode.id);
  // Every link, unlink and rename sets the ctime.
  const uint64_t stamp = mix64(static_cast<uint64_t>(inode.ctime_ns)) + inode.links;
  if (!is_directory(inode)) return wire::InodeClaim(place, inode.id, stamp, inode.links, 0);

  std::vector<uint64_t> counters;
  for (const std::string& key : {keys::modified(inode.id), keys::subdirectories(inode.id)}) {
    const auto stored = SPATE_TRY(transaction.get(key, kv::Read::snapshot));
    const Result<uint64_t> counter = stored ? kv::decode_counter(*stored) : 0;
    if (!counter) return std::nullopt;
    counters.push_back(*counter);
  }
  const uint32_t names = inode.id == InodeId::root || inode.parent == InodeId::none ? 0 : 1;
  return wire::InodeClaim(place, inode.id, mix64(stamp + counters[0] + names) + counters[1], names,
                          static_cast<uint32_t>(counters[1]));
}

Result<> RecordAudit::check_root() {
  const StoredInode root = SPATE_TRY(read_inode(InodeId::root));
  if (!root.inode || !is_directory(*root.inode)) {
    report(InodeId::root, "the root directory is missing or damaged");
  }
  return check_detachment_count();
}

bool RecordAudit::is_spent() const { return attribute_bytes_read_ > max_attribute_bytes_read; }

Result<> RecordAudit::check(const kv::KeyValue& record) {
  switch (keys::kind_of(record.key)) {
    case keys::Kind::inode:
      return check_inode(record);
    case keys::Kind::counter:
      return check_counter(record);
    case keys::Kind::entry:
      return check_entry(record);
    case keys::Kind::removal:
      check_readable<wire::PendingRemovalT>(record, "a pending removal");
      return check_queued(record);
    case keys::Kind::intent:
    case keys::Kind::orphan:
      return check_queued(record);
    case keys::Kind::attribute:
      return check_attribute(record);
    case keys::Kind::tree:
      return trees_.check_tree(keys::top_in(record.key));
    case keys::Kind::tree_counter:
      return trees_.check_counter(record);
    case keys::Kind::ended_tree:
      return trees_.check_ended(keys::inode_in(record.key));
    case keys::Kind::walk:
      return trees_.check_walk(record);
    case keys::Kind::detachment:
      return check_detachment(record);
    case keys::Kind::removal_level:
      return check_removal_level(record);
    case keys::Kind::locks:
      check_readable<wire::ClientLocksT>(record, "a client's locks");
      break;
    case keys::Kind::lease:
      check_readable<wire::ClientLeaseT>(record, "a client's lease");
      break;
    case keys::Kind::open_files:
      check_readable<wire::OpenFilesT>(record, "a list of open files");
      break;
    case keys::Kind::outcome:
      check_readable<wire::RequestOutcomeT>(record, "the outcome of a request");
      break;
    case keys::Kind::seal:
      return seals_.check_seal(keys::seal_in(record.key));
    case keys::Kind::seal_counter:
    case keys::Kind::revocation:
      return seals_.check_counter(record);
    case keys::Kind::freeze:
      check_readable<wire::DirectoryCursorT>(record, "a seal's cursor");
      break;
    case keys::Kind::fence_batch:
      check_readable<wire::FenceBatchT>(record, "a batch of files to fence");
      break;
    case keys::Kind::watch:
      if (const InodeId id = keys::inode_in(record.key); !SPATE_TRY(has(keys::inode(id)))) {
        report(id, "a route to a sealed tree leads through it, but it is missing");
      }
      break;
    case keys::Kind::link:
      check_readable<Link>(record, "a link to a bucket");
      break;
    case keys::Kind::object:
      check_readable<Object>(record, "an object's record");
      break;
    case keys::Kind::object_key:
      check_readable<wire::KeyRecordT>(record, "a key's record");
      break;
    case keys::Kind::other:
      break;
  }
  return {};
}

Result<> RecordAudit::check_inode(const kv::KeyValue& record) {
  const uint64_t place = keys::place_in(record.key);
  const auto [inode, damage] = decode_inode(record.value, place);
  if (!inode) {
    report(InodeId::none, fmt::format("the inode at place {:016x}: {}", place, damage));
    return {};
  }
  const auto claim = SPATE_TRY(claim_of(transaction_, *inode));
  if (claim) reply_.claims.push_back(*claim);
  SPATE_TRY(trees_.check_inode(*inode, claim ? claim->stamp() : 0));
  SPATE_TRY(check_parent(*inode));
  SPATE_TRY(check_attribute_sizes(*inode));
  if (is_file(*inode)) return check_file(*inode);
  if (is_directory(*inode)) return check_directory(*inode);
  if (inode->links == 0) report(inode->id, "its link count is 0, but it is no regular file");
  return {};
}

Result<> RecordAudit::check_file(const Inode& file) {
  if (const auto chains = cluster::stripe_chains(file.layout, routing_); !chains) {
    report(file.id, chains.error().message);
  } else if (file.write_reach > chains->size() ||
             file.length > cluster::max_file_bytes(file.layout.chunk_bytes())) {
    report(file.id, fmt::format("its layout cannot hold {} bytes on {} chains", file.length,
                                file.write_reach));
  }
  if (file.allocated_bytes > file.length) {
    report(file.id, fmt::format("it claims {} bytes of space for a length of {}",
                                file.allocated_bytes, file.length));
  }
  if (file.links == 0 && !SPATE_TRY(has(keys::orphan(file.id))) &&
      !SPATE_TRY(has(keys::seal(SealId{raw(file.id)})))) {
    report(file.id, "it has no links and no orphan record, so it will never be reclaimed");
  }
  if (file.cutting && !SPATE_TRY(has(keys::intent(file.id)))) {
    report(file.id, "its truncation is unfinished, but is not queued");
  }
  if (file.backed &&
      !(SPATE_TRY(has(keys::object(file.id))) && SPATE_TRY(has(keys::link(file.bucket_link))))) {
    report(file.id, "its bytes are in a bucket, but the record of its object or link is missing");
  }
  return seals_.check_file(file);
}

Result<> RecordAudit::check_directory(const Inode& directory) {
  // A pattern is sound if it would do for a table as wide as itself, which need not exist yet.
  wire::Layout layout = directory.layout;
  layout.mutate_table_size(layout.stripe_width());
  if (const auto chains = cluster::stripe_chains(layout, routing_);
      !chains && chains.error().code == EBADMSG) {
    report(directory.id, chains.error().message);
  }

  // Directories in a loop have the right parents and counts, yet no path leads to them.
  std::set<InodeId> visited;
  std::optional<Inode> at = directory;
  while (at && !acyclic_.contains(at->id)) {
    if (!visited.insert(at->id).second) {
      if (at->id == directory.id) report(directory.id, "it is its own ancestor");
      return {};
    }
    at = SPATE_TRY(read_inode(at->parent)).inode;
  }
  acyclic_.merge(visited);
  return {};
}

// A directory's parent is checked from its entry.
Result<> RecordAudit::check_parent(const Inode& inode) {
  if (is_directory(inode)) {
    if (inode.parent == InodeId::none && !SPATE_TRY(has(keys::detachment(inode.id)))) {
      report(inode.id, "it is detached, but is not queued for removal");
    }
  } else if (inode.parent != InodeId::none && !SPATE_TRY(has(keys::inode(inode.parent)))) {
    report(inode.id, fmt::format("its parent, inode {}, is missing", raw(inode.parent)));
  }
  return {};
}

Result<> RecordAudit::check_attribute_sizes(const Inode& inode) {
  if (inode.attribute_list_bytes == 0 && inode.attribute_bytes == 0) return {};
  const auto records = SPATE_TRY(transaction_.get_range(
      keys::attributes(inode.id), wire::max_attribute_list_bytes, kv::Read::snapshot));
  size_t list_bytes = 0;
  size_t value_bytes = 0;
  for (const auto& [key, value] : records) {
    attribute_bytes_read_ += key.size() + value.size();
    const auto attribute = wire::decode_record<wire::AttributeRecordT>(value, "an attribute");
    if (!attribute) return {};  // Reported when the scan comes to it.
    list_bytes += keys::name_in(key).size() + 1;
    value_bytes += attribute->value.size();
  }
  if (list_bytes != inode.attribute_list_bytes ||
      list_bytes + value_bytes != inode.attribute_bytes) {
    report(inode.id, fmt::format("its extended attributes take {} bytes and their names {}, but it "
                                 "counts {} and {}",
                                 list_bytes + value_bytes, list_bytes, inode.attribute_bytes,
                                 inode.attribute_list_bytes));
  }
  return {};
}

Result<> RecordAudit::check_attribute(const kv::KeyValue& record) {
  check_readable<wire::AttributeRecordT>(record, "an extended attribute");
  const uint64_t place = keys::place_in(record.key);
  const auto [owner, damage] = SPATE_TRY(read_inode_at(transaction_, place));
  if (!damage.empty()) return {};
  if (!owner) {
    report(InodeId::none,
           fmt::format("an extended attribute at place {:016x} has no inode", place));
  } else if (owner->attribute_list_bytes == 0) {
    report(owner->id, "it has extended attributes, but counts none");
  } else if (!is_attribute_name(keys::name_in(record.key))) {
    report(owner->id, "one of its extended attributes has an impossible name");
  }
  return {};
}

Result<> RecordAudit::check_detachment(const kv::KeyValue& record) {
  const InodeId id = keys::inode_in(record.key);
  const auto [top, damage] = SPATE_TRY(read_inode(id));
  if (damage.empty() && (!top || !is_directory(*top) || top->parent != InodeId::none)) {
    report(id, "it is queued for removal, but is no detached directory");
  }
  const auto detachment = wire::decode_record<wire::DetachmentT>(record.value, "its detachment");
  if (!detachment) {
    report(id, detachment.error().message);
  } else if (!SPATE_TRY(has(keys::removal_level(id, detachment->depth)))) {
    report(id, fmt::format("level {} of its removal is missing", detachment->depth));
  }
  return {};
}

Result<> RecordAudit::check_removal_level(const kv::KeyValue& record) {
  check_readable<wire::RemovalLevelT>(record, "a removal's level");
  const InodeId top = keys::top_in(record.key);
  const uint64_t depth = keys::depth_in(record.key);
  if (!SPATE_TRY(has(keys::detachment(top)))) {
    report(top, "a removal has a level in it, but none is queued");
  } else if (depth > 1 && !SPATE_TRY(has(keys::removal_level(top, depth - 1)))) {
    report(top, fmt::format("level {} of its removal is missing", depth - 1));
  }
  return {};
}

Result<> RecordAudit::check_detachment_count() {
  const size_t found =
      SPATE_TRY(
          transaction_.get_range(keys::detachments(), max_detachments_counted, kv::Read::snapshot))
          .size();
  const auto counted = read_counter(transaction_, keys::detachment_count(), kv::Read::snapshot);
  if (!counted && !is_damage(counted.error())) return fail(counted.error());
  if (!counted || std::min<uint64_t>(*counted, max_detachments_counted) != found) {
    report(InodeId::none, "the count of detached directories is wrong");
  }
  return {};
}

Result<> RecordAudit::check_counter(const kv::KeyValue& record) {
  const uint64_t place = keys::place_in(record.key);
  const auto [owner, damage] = SPATE_TRY(read_inode_at(transaction_, place));
  if (!damage.empty()) return {};
  if (!owner || !is_directory(*owner)) {
    report(InodeId::none, fmt::format("a counter at place {:016x} has no directory", place));
  } else if (!kv::decode_counter(record.value)) {
    report(owner->id, "one of its counters is unreadable");
  }
  return {};
}

Result<> RecordAudit::check_entry(const kv::KeyValue& record) {
  const std::string_view name = keys::name_in(record.key);
  const StoredInode holder = SPATE_TRY(read_inode_at(transaction_, keys::place_in(record.key)));
  const InodeId directory = holder.inode ? holder.inode->id : InodeId::none;
  const auto entry = wire::decode_record<wire::DirectoryEntryT>(record.value, "its entry");
  if (!entry) {
    report(directory, entry.error().message, name);
    return {};
  }
  if (!is_valid_name(name)) report(directory, "no path can have this name", name);

  const auto [child, damage] = SPATE_TRY(read_inode(entry->inode));
  if (!child) {
    report(
        directory,
        fmt::format("inode {}: {}", raw(entry->inode), damage.empty() ? "it is missing" : damage),
        name);
  } else if (!holder.inode || !is_directory(*holder.inode)) {
    report(child->id, "the directory that holds it is missing or damaged");
  } else if (is_directory(*child) && child->parent != directory) {
    report(directory,
           fmt::format("it gives inode {} as its parent, not inode {}", raw(child->parent),
                       raw(directory)),
           name);
  } else if (is_directory(*child) && child->name != name) {
    report(directory, "it gives another name as its own", name);
  } else {
    SPATE_TRY(seals_.check_entry(*holder.inode, name, *child));
    return trees_.check_entry(*holder.inode, name, *child);
  }
  return {};
}

Result<> RecordAudit::check_queued(const kv::KeyValue& record) {
  const InodeId id = keys::inode_in(record.key);
  const auto [file, damage] = SPATE_TRY(read_inode(id));
  if (!damage.empty()) return {};
  const keys::Kind kind = keys::kind_of(record.key);
  if (kind == keys::Kind::removal && file) {
    report(id, "it exists, but its chunks are queued for removal");
  } else if (kind == keys::Kind::orphan && (!file || file->links != 0)) {
    report(id, file ? "it has links, but is queued as an orphan" : "an orphan record has no inode");
  } else if (kind == keys::Kind::intent && (!file || !file->cutting)) {
    report(id, "a truncation is queued, but none is under way");
  }
  return {};
}

template <class Record>
void RecordAudit::check_readable(const kv::KeyValue& record, std::string_view name) {
  const Result<Record> decoded = wire::decode_record<Record>(record.value, name);
  if (decoded) return;
  std::string key;
  for (const char byte : record.key) key += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  report(InodeId::none, fmt::format("{} (key {})", decoded.error().message, key));
}

Result<StoredInode> RecordAudit::read_inode(InodeId id) {
  return read_inode_at(transaction_, keys::place_of(id));
}

Result<bool> RecordAudit::has(std::string_view key) {
  return SPATE_TRY(transaction_.get(key, kv::Read::snapshot)).has_value();
}

void RecordAudit::report(InodeId inode, std::string text, std::string_view name) {
  reply_.flaws.push_back(std::make_unique<wire::FlawT>(
      wire::FlawT{.inode = inode, .name = std::string(name), .text = std::move(text)}));
}

}  // namespace spate::meta
