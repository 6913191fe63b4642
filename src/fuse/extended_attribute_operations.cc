// Requests about extended attributes. Most are for ones that do not exist: the kernel asks for a
// file's capabilities before every write, and ls for ACLs and labels. Those are answered here.
#include <sys/xattr.h>

#include "fuse/operations.h"

namespace spate::fuse {
namespace {

constexpr std::string_view capability_name = "security.capability";

// The namespace of ACLs. Programs that are told so fall back on the mode.
Result<> check_supported(std::string_view name) {
  if (name.starts_with("system.")) return fail(EOPNOTSUPP, "ACLs are not supported");
  return {};
}

// Whether attributes that are still fresh show the list of names to be shorter than this.
bool has_shorter_list(Mount& mount, InodeId inode, size_t bytes) {
  const TimePoint since =
      is_sealed(mount, inode) ? TimePoint::min() : current_time() - cache_lifetime;
  const std::optional<uint32_t> known = mount.kernel_cache.attribute_list_bytes(inode, since);
  return known && *known < bytes;
}

Result<std::string> get_capability(fuse_req_t request, const wire::InodeT& file) {
  Mount& mount = mount_of(request);
  if (file.attribute_list_bytes <= capability_name.size() ||
      mount.kernel_cache.lacks_capability(file)) {
    return fail(Error{ENODATA});
  }
  RequestLoop::step_aside();
  Result<std::string> value =
      mount.client.get_attribute(caller_of(request), {file.id}, std::string(capability_name));
  if (!value && value.error().code == ENODATA) mount.kernel_cache.on_no_capability(file);
  return value;
}

Result<std::string> get_value(fuse_req_t request, InodeId inode, std::string_view name) {
  Mount& mount = mount_of(request);
  SPATE_TRY(check_supported(name));
  if (name == capability_name) {
    if (const auto file = mount.client.find_open(inode)) {
      return get_capability(request, file->inode());
    }
  }
  // Anything but a well-formed name is for the server to refuse.
  const bool is_usual = name.starts_with("security.") || name.starts_with("user.");
  if (is_usual && !name.ends_with('.') && has_shorter_list(mount, inode, name.size() + 1)) {
    return fail(Error{ENODATA});
  }
  RequestLoop::step_aside();
  return mount.client.get_attribute(caller_of(request), {inode}, std::string(name));
}

// With no room, the caller is asking for the size.
void reply_value(fuse_req_t request, fuse_ino_t inode, size_t room, Result<std::string> found) {
  const Result<std::string> value = unless_removed(mount_of(request), inode, std::move(found));
  if (!value) return reply_error(request, value.error());
  if (room == 0) {
    fuse_reply_xattr(request, value->size());
  } else if (value->size() > room) {
    reply_error(request, {ERANGE});
  } else {
    fuse_reply_buf(request, value->data(), value->size());
  }
}

void on_getxattr(fuse_req_t request, fuse_ino_t inode, const char* name, size_t room) {
  reply_value(request, inode, room, get_value(request, InodeId{inode}, name));
}

void on_listxattr(fuse_req_t request, fuse_ino_t inode, size_t room) {
  Mount& mount = mount_of(request);
  if (has_shorter_list(mount, InodeId{inode}, 1)) return reply_value(request, inode, room, "");
  RequestLoop::step_aside();
  reply_value(request, inode, room,
              mount.client.list_attributes(caller_of(request), {InodeId{inode}}));
}

Result<> change_value(fuse_req_t request, fuse_ino_t inode, wire::AttributeChange change,
                      std::string_view name, std::string value) {
  Mount& mount = mount_of(request);
  SPATE_TRY(check_supported(name));
  const TimePoint asked_at = current_time();
  const wire::InodeT changed = SPATE_TRY(
      unless_removed(mount, inode,
                     mount.client.set_attribute(caller_of(request), {InodeId{inode}}, change,
                                                std::string(name), std::move(value))));
  mount.kernel_cache.on_attributes(changed, asked_at);
  return {};
}

void on_setxattr(fuse_req_t request, fuse_ino_t inode, const char* name, const char* value,
                 size_t size, int flags) {
  if (flags == (XATTR_CREATE | XATTR_REPLACE)) {  // One or the other is bound to fail.
    const Result<std::string> old = get_value(request, InodeId{inode}, name);
    return reply_error(request, old ? Error{EEXIST} : old.error());
  }
  wire::AttributeChange change = wire::AttributeChange::set;
  if (flags == XATTR_CREATE) change = wire::AttributeChange::create;
  if (flags == XATTR_REPLACE) change = wire::AttributeChange::replace;
  reply_status(request, change_value(request, inode, change, name, std::string(value, size)));
}

void on_removexattr(fuse_req_t request, fuse_ino_t inode, const char* name) {
  reply_status(request, change_value(request, inode, wire::AttributeChange::remove, name, ""));
}

}  // namespace

Result<> drop_capability(fuse_req_t request, const wire::InodeT& file) {
  const Result<std::string> value = get_capability(request, file);
  if (!value && value.error().code == ENODATA) return {};
  const Result<> removed =
      change_value(request, raw(file.id), wire::AttributeChange::remove, capability_name, "");
  if (!removed && removed.error().code != ENODATA) return fail(removed.error());
  return {};
}

void add_extended_attribute_operations(fuse_lowlevel_ops& operations) {
  operations.getxattr = on_getxattr;
  operations.listxattr = on_listxattr;
  operations.setxattr = on_setxattr;
  operations.removexattr = on_removexattr;
}

}  // namespace spate::fuse
