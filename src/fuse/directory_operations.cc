// Listing. Every reply is fetched afresh: attributes kept from an earlier one could undo what this
// mount has changed since. The kernel keeps the listings of sealed directories.
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

// Each entry that comes with attributes costs an inode in the kernel. Past so many, that is spent
// only on a caller who turns out to look at the entries.
constexpr uint64_t max_unasked_attributes = 32'768;

// One reply to the kernel, with or without attributes.
class Listing {
 public:
  Listing(fuse_req_t request, size_t size, bool with_attributes)
      : request_(request), with_attributes_(with_attributes), bytes_(size) {}

  // About as many entries as fit, if their names are short.
  uint32_t capacity() const {
    return std::clamp<size_t>(bytes_.size() / (with_attributes_ ? 160 : 40), 1,
                              CountedPositions::max_names - 1);
  }

  bool has_room_for(const char* name) const {
    const size_t size = with_attributes_
                            ? fuse_add_direntry_plus(request_, nullptr, 0, name, nullptr, 0)
                            : fuse_add_direntry(request_, nullptr, 0, name, nullptr, 0);
    return size <= bytes_.size() - used_;
  }

  void add(const client::Location& name, const wire::InodeT& inode, const Loan& loan,
           uint64_t next_position) {
    Mount& mount = mount_of(request_);
    const bool wanted = with_attributes_ && (next_position <= max_unasked_attributes ||
                                             mount.kernel_cache.was_searched(name.at));
    put(name.path.c_str(),
        wanted ? hand_out(mount, name, inode, loan) : fuse_entry_param{.attr = to_stat(inode)},
        next_position);
  }

  // Returns whether it fitted.
  bool add_dot(const char* name, InodeId inode, uint64_t next_position) {
    if (!has_room_for(name)) return false;
    fuse_entry_param entry{};
    entry.attr.st_ino = raw(inode);
    entry.attr.st_mode = S_IFDIR;
    put(name, entry, next_position);
    return true;
  }

  void send() { fuse_reply_buf(request_, bytes_.data(), used_); }

 private:
  void put(const char* name, const fuse_entry_param& entry, uint64_t next_position) {
    char* next = bytes_.data() + used_;
    const size_t room = bytes_.size() - used_;
    const auto offset = static_cast<off_t>(next_position);
    used_ += with_attributes_ ? fuse_add_direntry_plus(request_, next, room, name, &entry, offset)
                              : fuse_add_direntry(request_, next, room, name, &entry.attr, offset);
  }

  fuse_req_t request_;
  const bool with_attributes_;
  std::vector<char> bytes_;
  size_t used_ = 0;
};

// The name after which a listing goes on from `place`.
Result<std::string> name_at(fuse_req_t request, InodeId directory, SealId seal,
                            ListPositions::Place place) {
  for (bool more = true; more && place.skip > 0;) {
    const auto limit = static_cast<uint32_t>(std::min<uint64_t>(place.skip, UINT32_MAX));
    const wire::ListReplyT page = SPATE_TRY(
        mount_of(request).client.list(caller_of(request), directory, place.after, limit, seal));
    if (page.entries.empty()) break;
    place.after = page.entries.back()->name;
    place.skip -= std::min<uint64_t>(place.skip, page.entries.size());
    more = page.more;
  }
  return std::move(place.after);
}

template <class Positions>
Result<> list(fuse_req_t request, InodeId directory, uint64_t position, Positions& positions,
              Listing& listing) {
  const Loan loan = borrow(mount_of(request), directory);
  std::string after = SPATE_TRY(name_at(request, directory, loan.seal, positions.find(position)));
  const wire::ListReplyT page = SPATE_TRY(mount_of(request).client.list(
      caller_of(request), directory, std::move(after), listing.capacity(), loan.seal));
  if (position < 1 && !listing.add_dot(".", directory, 1)) return {};
  if (position < 2 && !listing.add_dot("..", page.parent, 2)) return {};
  position = std::max(position, ListPositions::start);
  for (const auto& entry : page.entries) {
    if (!listing.has_room_for(entry->name.c_str())) break;
    position = positions.add(position, entry->name);
    listing.add({directory, entry->name}, *entry->inode, loan, position);
  }
  return {};
}

template <bool WithAttributes>
void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                fuse_file_info* info) {
  Listing listing(request, size, WithAttributes);
  const Result<> listed = std::visit(
      [&](auto& positions) { return list(request, InodeId{inode}, offset, positions, listing); },
      HandleTable<DirectoryHandle>::get(*info));
  if (listed) return listing.send();
  // To readdir(3), ENOENT is the end of a directory that has been removed.
  reply_error(request, listed.error().code == ESTALE ? Error{ENOENT} : listed.error());
}

void on_opendir(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  const Result<> current = check_cached_name(request, InodeId{inode});
  if (!current) return reply_error(request, current.error());
  Mount& mount = mount_of(request);
  const Loan loan = borrow(mount, InodeId{inode});
  const bool sealed = loan.length > 0s;
  auto handle = std::make_unique<DirectoryHandle>();
  if (sealed) handle->emplace<CountedPositions>();
  mount.directories.add(*info, std::move(handle));
  info->cache_readdir = sealed;
  info->keep_cache =
      mount.kernel_cache.on_open_directory(InodeId{inode}, sealed ? loan.seal : SealId::none);
  if (fuse_reply_open(request, info) != 0) mount.directories.take(*info);
}

void on_releasedir(fuse_req_t request, fuse_ino_t, fuse_file_info* info) {
  mount_of(request).directories.take(*info);
  reply_status(request, {});
}

}  // namespace

// There is no fsyncdir, since every change to a directory is durable when it returns.
void add_directory_operations(fuse_lowlevel_ops& operations) {
  operations.opendir = on_opendir;
  operations.readdir = on_readdir<false>;
  operations.readdirplus = on_readdir<true>;
  operations.releasedir = on_releasedir;
}

}  // namespace spate::fuse
