#include "wire/manifest_format.h"

#include <cerrno>

#include "base/random.h"

namespace spate::wire {
namespace {

// Those that often differ between neighbours come first, where their bits share one byte.
enum EntryValue : uint8_t {
  entry_id,
  entry_length,
  entry_mtime,
  entry_mtime_after_atime,
  entry_ctime_after_mtime,
  entry_epoch,
  entry_data_version,
  entry_unallocated_bytes,
  entry_write_reach,
  entry_parent,
  entry_kind,
  entry_mode,
  entry_links,
  entry_uid,
  entry_gid,
  entry_tree,
  entry_seed,
  entry_chunk_bytes,
  entry_chain_table,
  entry_table_size,
  entry_stripe_width,
  entry_device,
  entry_attribute_list_bytes,
  entry_attribute_bytes,
  entry_epoch_after_sealed,
};

// Nearly every file has this one, so it need not be stored.
uint64_t usual_seed(const InodeT& inode) {
  return inode.kind == FileKind::file ? mix64(raw(inode.id)) : 0;
}

bool is_possible_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && !name.contains('/') &&
         !name.contains('\0');
}

}  // namespace

PageRecord to_entry_record(EntryPosition directory, std::string_view name, const InodeT& inode) {
  PageRecord record{.number = raw(directory), .name = std::string(name)};
  record.text = name.empty() ? inode.name : inode.symlink_target;
  auto& values = record.values;
  values[entry_id] = raw(inode.id);
  values[entry_length] = inode.length;
  values[entry_mtime] = inode.mtime_ns;
  values[entry_mtime_after_atime] = values[entry_mtime] - inode.atime_ns;
  values[entry_ctime_after_mtime] = inode.ctime_ns - values[entry_mtime];
  values[entry_epoch] = raw(inode.epoch);
  values[entry_data_version] = inode.data_version;
  values[entry_unallocated_bytes] = inode.length - inode.allocated_bytes;
  values[entry_write_reach] = inode.write_reach;
  values[entry_parent] = raw(inode.parent);
  values[entry_kind] = raw(inode.kind);
  values[entry_mode] = inode.mode;
  values[entry_links] = inode.links;
  values[entry_uid] = inode.uid;
  values[entry_gid] = inode.gid;
  values[entry_tree] = raw(inode.tree);
  values[entry_seed] = inode.layout.seed() ^ usual_seed(inode);
  values[entry_chunk_bytes] = inode.layout.chunk_bytes();
  values[entry_chain_table] = raw(inode.layout.chain_table());
  values[entry_table_size] = inode.layout.table_size();
  values[entry_stripe_width] = inode.layout.stripe_width();
  values[entry_device] = inode.backed ? 1 : inode.device;
  values[entry_attribute_list_bytes] = inode.attribute_list_bytes;
  values[entry_attribute_bytes] = inode.attribute_bytes;
  values[entry_epoch_after_sealed] = raw(inode.epoch) - raw(inode.sealed_epoch);
  return record;
}

Result<ManifestEntry> from_entry_record(const PageRecord& record, EntryPosition position,
                                        SealId seal) {
  const auto& values = record.values;
  const auto narrow = [&](EntryValue value) { return static_cast<uint32_t>(values[value]); };
  ManifestEntry entry{.position = position, .name = record.name};
  InodeT& inode = entry.inode;
  inode.kind = static_cast<FileKind>(values[entry_kind]);
  const bool is_top = position == EntryPosition::top;
  const bool is_symlink = inode.kind == FileKind::symlink;
  if (values[entry_kind] > raw(FileKind::MAX) || values[entry_mode] > 07777 ||
      (is_top ? inode.kind != FileKind::directory : !is_possible_name(record.name)) ||
      (is_symlink && (record.text.empty() || record.text.contains('\0')))) {
    return fail(EBADMSG, "entry {} is malformed", raw(position));
  }

  inode.id = InodeId{values[entry_id]};
  inode.length = values[entry_length];
  inode.mtime_ns = static_cast<int64_t>(values[entry_mtime]);
  inode.atime_ns = static_cast<int64_t>(values[entry_mtime] - values[entry_mtime_after_atime]);
  inode.ctime_ns = static_cast<int64_t>(values[entry_mtime] + values[entry_ctime_after_mtime]);
  inode.epoch = Epoch{values[entry_epoch]};
  inode.data_version = values[entry_data_version];
  inode.allocated_bytes = inode.length - values[entry_unallocated_bytes];
  inode.write_reach = narrow(entry_write_reach);
  inode.parent = InodeId{values[entry_parent]};
  inode.mode = narrow(entry_mode);
  inode.links = narrow(entry_links);
  inode.uid = narrow(entry_uid);
  inode.gid = narrow(entry_gid);
  inode.tree = InodeId{values[entry_tree]};
  inode.layout = Layout(values[entry_seed] ^ usual_seed(inode), narrow(entry_chunk_bytes),
                        ChainTableId{narrow(entry_chain_table)}, narrow(entry_table_size),
                        narrow(entry_stripe_width));
  inode.backed = inode.kind == FileKind::file && values[entry_device] != 0;
  inode.device = inode.backed ? 0 : values[entry_device];
  inode.attribute_list_bytes = narrow(entry_attribute_list_bytes);
  inode.attribute_bytes = narrow(entry_attribute_bytes);
  inode.sealed_epoch = Epoch{values[entry_epoch] - values[entry_epoch_after_sealed]};
  inode.seals = {raw(seal)};
  if (is_symlink) inode.symlink_target = record.text;
  if (inode.kind == FileKind::directory) inode.name = is_top ? record.text : record.name;
  return entry;
}

}  // namespace spate::wire
