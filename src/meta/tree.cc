#include "meta/tree.h"

#include <algorithm>

#include "meta/keys.h"
#include "meta/records.h"

namespace spate::meta {

Epoch next_epoch(Epoch epoch, int64_t now_ns) {
  const auto now_us = static_cast<uint64_t>(std::max<int64_t>(now_ns / 1000, 0));
  return Epoch{std::max(raw(epoch) + 1, now_us)};
}

Result<std::optional<Inode>> Tree::find(InodeId id) {
  const auto stored = SPATE_TRY(transaction_.get(keys::inode(id), kv::Read::serializable));
  if (!stored) return std::nullopt;
  Result<Inode> inode = wire::decode_record<Inode>(*stored, "its record");
  if (!inode) return fail_about(fmt::format("inode {}", raw(id)), inode.error());
  return *std::move(inode);
}

Result<Inode> Tree::load(InodeId id) {
  std::optional<Inode> inode = SPATE_TRY(find(id));
  if (!inode) return fail(ESTALE, "inode {} no longer exists", raw(id));
  return *std::move(inode);
}

Result<Inode> Tree::with_attributes(Inode inode) {
  if (!is_directory(inode)) return inode;
  const auto modified_ns = static_cast<int64_t>(
      SPATE_TRY(read_counter(transaction_, keys::modified(inode.id), kv::Read::snapshot)));
  if (modified_ns != 0) {
    inode.mtime_ns = modified_ns;
    inode.ctime_ns = std::max(inode.ctime_ns, modified_ns);
  }
  const uint64_t subdirectories =
      SPATE_TRY(read_counter(transaction_, keys::subdirectories(inode.id), kv::Read::snapshot));
  inode.links = static_cast<uint32_t>(2 + subdirectories);
  return inode;
}

void Tree::save(const Inode& inode) {
  transaction_.set(keys::inode(inode.id), wire::encode_record(inode));
}

void Tree::forget_modification(InodeId directory) { transaction_.clear(keys::modified(directory)); }

Result<Inode> Tree::load_entry(std::string_view stored) {
  const auto entry =
      SPATE_TRY(wire::decode_record<wire::DirectoryEntryT>(stored, "a directory entry"));
  std::optional<Inode> inode = SPATE_TRY(find(entry.inode));
  if (!inode) return fail(EBADMSG, "an entry names inode {}, which is missing", raw(entry.inode));
  return *std::move(inode);
}

Result<std::optional<Inode>> Tree::look_up(InodeId directory, std::string_view name) {
  const auto stored =
      SPATE_TRY(transaction_.get(keys::entry(directory, name), kv::Read::serializable));
  if (!stored) return std::nullopt;
  return SPATE_TRY(load_entry(*stored));
}

Result<std::vector<std::unique_ptr<wire::ListEntryT>>> Tree::list(InodeId directory,
                                                                  std::string_view after,
                                                                  size_t limit) {
  const kv::KeyRange range{keys::entry(directory, after) + '\0', keys::entries(directory).end};
  const auto pairs = SPATE_TRY(transaction_.get_range(range, limit, kv::Read::serializable));
  std::vector<std::unique_ptr<wire::ListEntryT>> entries;
  entries.reserve(pairs.size());
  for (const kv::KeyValue& pair : pairs) {
    Inode inode = SPATE_TRY(load_entry(pair.value));
    auto entry = std::make_unique<wire::ListEntryT>();
    entry->name = keys::name_in(pair.key);
    entry->inode = std::make_unique<Inode>(SPATE_TRY(with_attributes(std::move(inode))));
    entries.push_back(std::move(entry));
  }
  return entries;
}

Result<bool> Tree::is_empty(InodeId directory) {
  return SPATE_TRY(transaction_.get_range(keys::entries(directory), 1, kv::Read::serializable))
      .empty();
}

// Moving a directory rewrites its inode, so these reads conflict with any rename that would change
// the answer.
Result<bool> Tree::contains(InodeId ancestor, Inode directory) {
  while (directory.id != ancestor && directory.id != InodeId::root) {
    directory = SPATE_TRY(load(directory.parent));
  }
  return directory.id == ancestor;
}

void Tree::note_change(InodeId directory, const Inode& child, int64_t entries_added) {
  transaction_.max(keys::modified(directory), static_cast<uint64_t>(now_ns_));
  if (is_directory(child)) transaction_.add(keys::subdirectories(directory), entries_added);
}

void Tree::add_entry(InodeId directory, std::string_view name, const Inode& child) {
  transaction_.set(keys::entry(directory, name),
                   wire::encode_record(wire::DirectoryEntryT{.inode = child.id}));
  note_change(directory, child, 1);
}

void Tree::remove_entry(InodeId directory, std::string_view name, const Inode& child) {
  transaction_.clear(keys::entry(directory, name));
  note_change(directory, child, -1);
}

void Tree::drop_link(Inode inode) {
  if (!is_file(inode)) return erase(inode);
  inode.ctime_ns = now_ns_;
  if (--inode.links == 0) transaction_.set(keys::orphan(inode.id), "");
  save(inode);
}

void Tree::erase(const Inode& inode) {
  transaction_.clear(keys::inode(inode.id));
  if (inode.cutting) transaction_.clear(keys::intent(inode.id));
  if (is_directory(inode)) {
    transaction_.clear(keys::modified(inode.id));
    transaction_.clear(keys::subdirectories(inode.id));
  }
}

void Tree::begin_cut(Inode& file) {
  file.epoch = next_epoch(file.epoch, now_ns_);
  file.cutting = true;
  transaction_.set(keys::intent(file.id), "");
}

void Tree::end_cut(Inode& file) {
  file.cutting = false;
  // Writes of the old epoch could land until the last fence was up.
  ++file.data_version;
  transaction_.clear(keys::intent(file.id));
}

}  // namespace spate::meta
