#include "meta/inodes.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "meta/keys.h"
#include "meta/records.h"
#include "meta/scout.h"

namespace spate::meta {

Epoch next_epoch(Epoch epoch, int64_t now_ns) {
  const auto now_us = static_cast<uint64_t>(std::max<int64_t>(now_ns / 1000, 0));
  return Epoch{std::max(raw(epoch) + 1, now_us)};
}

Result<> check_mutable(const Inode& inode) {
  if (inode.seals.empty()) return {};
  return fail(EPERM, "the {} is sealed", is_directory(inode) ? "directory" : "file");
}

InodeId Inodes::way_down(InodeId directory) const {
  const auto found = std::ranges::find(way_, directory);
  return found == way_.end() || found == way_.begin() ? InodeId::none : *(found - 1);
}

Result<> Inodes::check_changeable(const Inode& inode) const {
  if (is_above_scope(inode.id)) return refuse_outside_scope();
  return check_mutable(inode);
}

// The reads conflict with the end of a seal, so whoever sees a tag may rely on it until the commit.
Result<> Inodes::drop_dead_seals(Inode& inode) {
  for (const uint64_t seal : inode.seals) {
    if (is_seal_alive_.contains(seal)) continue;
    const auto record =
        SPATE_TRY(transaction_.get(keys::seal(SealId{seal}), kv::Read::serializable));
    is_seal_alive_[seal] = record.has_value();
  }
  std::erase_if(inode.seals, [&](uint64_t seal) { return !is_seal_alive_[seal]; });
  return {};
}

Result<std::optional<Inode>> Inodes::find(InodeId id) {
  const auto stored = SPATE_TRY(transaction_.get(keys::inode(id), kv::Read::serializable));
  if (!stored) return std::nullopt;
  Result<Inode> inode = wire::decode_record<Inode>(*stored, "its record");
  if (!inode) return fail_about(fmt::format("inode {}", raw(id)), inode.error());
  SPATE_TRY(drop_dead_seals(*inode));
  return *std::move(inode);
}

Result<Inode> Inodes::load(InodeId id) {
  std::optional<Inode> inode = SPATE_TRY(find(id));
  if (!inode) return refuse_missing(id);
  return *std::move(inode);
}

Result<Inode> Inodes::with_attributes(Inode inode) {
  if (!is_directory(inode)) return inode;
  const std::string subdirectories_key = keys::subdirectories(inode.id);
  transaction_.prefetch(subdirectories_key);
  const auto modified_ns = static_cast<int64_t>(
      SPATE_TRY(read_counter(transaction_, keys::modified(inode.id), kv::Read::snapshot)));
  if (modified_ns != 0) {
    inode.mtime_ns = modified_ns;
    inode.ctime_ns = std::max(inode.ctime_ns, modified_ns);
  }
  const uint64_t subdirectories =
      SPATE_TRY(read_counter(transaction_, subdirectories_key, kv::Read::snapshot));
  inode.links = static_cast<uint32_t>(2 + subdirectories);
  return inode;
}

Result<> Inodes::save(const Inode& inode) {
  SPATE_TRY(check_changeable(inode));
  save_bookkeeping(inode);
  return {};
}

void Inodes::save_bookkeeping(const Inode& inode) {
  transaction_.set(keys::inode(inode.id), wire::encode_record(inode));
}

void Inodes::forget_modification(InodeId directory) {
  transaction_.clear(keys::modified(directory));
}

Result<Inode> Inodes::load_entry(std::string_view stored) {
  const auto entry =
      SPATE_TRY(wire::decode_record<wire::DirectoryEntryT>(stored, "a directory entry"));
  std::optional<Inode> inode = SPATE_TRY(find(entry.inode));
  if (!inode) return fail(EBADMSG, "an entry names inode {}, which is missing", raw(entry.inode));
  return *std::move(inode);
}

Result<Inode> Inodes::load_child(InodeId directory, const Entry& entry) {
  Inode child = SPATE_TRY(load(entry));
  if (is_directory(child) && child.parent != directory) {
    return fail(EBADMSG, "an entry names directory {}, which lies elsewhere", raw(child.id));
  }
  return child;
}

Result<std::optional<Inode>> Inodes::look_up(InodeId directory, std::string_view name) {
  const auto stored =
      SPATE_TRY(transaction_.get(keys::entry(directory, name), kv::Read::serializable));
  if (!stored) return std::nullopt;
  return SPATE_TRY(load_entry(*stored));
}

Result<std::vector<Entry>> Inodes::entries(InodeId directory, std::string_view after,
                                           size_t limit) {
  const kv::KeyRange range{keys::entry(directory, after) + '\0', keys::entries(directory).end};
  auto pairs = SPATE_TRY(transaction_.get_range(range, limit, kv::Read::snapshot));
  std::vector<Entry> page;
  page.reserve(pairs.size());
  for (kv::KeyValue& pair : pairs) {
    page.push_back({std::string(keys::name_in(pair.key)), std::move(pair.value)});
  }
  scout(transaction_, page.size(), [&](kv::Transaction& scouting, size_t i) {
    Inodes inodes(scouting, {});
    if (Result<Inode> child = inodes.load(page[i])) {
      std::ignore = inodes.with_attributes(*std::move(child));
    }
  });
  return page;
}

Result<bool> Inodes::is_empty(InodeId directory) {
  return SPATE_TRY(transaction_.get_range(keys::entries(directory), 1, kv::Read::serializable))
      .empty();
}

// Moving a directory rewrites its inode, so these reads conflict with any rename that would change
// the answer.
Result<> Inodes::climb(Inode directory, const std::function<void(const Inode&)>& visit) {
  // Only damage makes a loop. Brent's method finds one without remembering the way.
  InodeId marked = directory.id;
  for (uint64_t steps = 1;; ++steps) {
    visit(directory);
    if (directory.id == InodeId::root || directory.parent == InodeId::none) return {};
    directory = SPATE_TRY(load(directory.parent));
    if (directory.id == marked) return fail(EBADMSG, "inode {} is its own ancestor", raw(marked));
    if (std::has_single_bit(steps)) marked = directory.id;
  }
}

Result<bool> Inodes::contains(InodeId ancestor, Inode directory) {
  bool is_found = false;
  SPATE_TRY(climb(std::move(directory), [&](const Inode& at) { is_found |= at.id == ancestor; }));
  return is_found;
}

void Inodes::note_change(InodeId directory, const Inode& child, int64_t entries_added) {
  // The time must move even if the last change came through a server whose clock is ahead.
  const std::string modified = keys::modified(directory);
  if (transaction_.is_remote()) transaction_.add(modified, 1);
  transaction_.max(modified, static_cast<uint64_t>(now_ns_));
  if (is_directory(child)) transaction_.add(keys::subdirectories(directory), entries_added);
}

Result<> Inodes::add_entry(const Inode& directory, std::string_view name, const Inode& child) {
  SPATE_TRY(check_changeable(directory));
  SPATE_TRY(check_mutable(child));
  transaction_.set(keys::entry(directory.id, name),
                   wire::encode_record(wire::DirectoryEntryT{.inode = child.id}));
  note_change(directory.id, child, 1);
  return {};
}

Result<> Inodes::remove_entry(const Inode& directory, std::string_view name, const Inode& child) {
  SPATE_TRY(check_changeable(directory));
  SPATE_TRY(check_mutable(child));
  SPATE_TRY(break_routes(child));
  transaction_.clear(keys::entry(directory.id, name));
  note_change(directory.id, child, -1);
  return {};
}

void Inodes::erase(const Inode& inode) {
  transaction_.clear(keys::inode(inode.id));
  if (inode.attribute_list_bytes != 0) transaction_.clear_range(keys::attributes(inode.id));
  if (inode.cutting) transaction_.clear(keys::intent(inode.id));
  if (is_file(inode) && inode.bucket_link != InodeId::none) {
    transaction_.clear(keys::object(inode.id));
    transaction_.add(keys::link_files(inode.bucket_link), -1);
  }
  if (is_directory(inode)) {
    transaction_.clear(keys::modified(inode.id));
    transaction_.clear(keys::subdirectories(inode.id));
  }
}

// The first clients of a dataset all do this at once, and must not conflict. A mark that is cleared
// meanwhile does no harm, since the generation has then risen.
Result<> Inodes::watch(InodeId id) {
  const std::string key = keys::watch(id);
  if (!SPATE_TRY(transaction_.get(key, kv::Read::snapshot))) transaction_.set(key, "");
  return {};
}

Result<> Inodes::break_routes(const Inode& inode) {
  if (!is_directory(inode) && !is_symlink(inode)) return {};
  const std::string key = keys::watch(inode.id);
  if (!SPATE_TRY(transaction_.get(key, kv::Read::serializable))) return {};
  transaction_.clear(key);
  transaction_.add(keys::route_generation(), 1);
  return {};
}

void Inodes::begin_cut(Inode& file) {
  file.epoch = next_epoch(file.epoch, now_ns_);
  file.cutting = true;
  transaction_.set(keys::intent(file.id), "");
}

void Inodes::end_cut(Inode& file) {
  file.cutting = false;
  // Writes of the old epoch could land until the last fence was up.
  ++file.data_version;
  transaction_.clear(keys::intent(file.id));
}

}  // namespace spate::meta
