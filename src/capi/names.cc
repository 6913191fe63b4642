// Calls on paths, and directory listings.
#include <sys/stat.h>

#include "capi/handles.h"
#include "client/posix_mode.h"

struct spate_directory {
  spate::capi::Hold<spate_client> client;
  spate::InodeId inode{};
  spate::SealId seal{};
  spate::wire::ListReplyT page;
  size_t next = 0;
};

namespace spate::capi {

Result<client::Location> locate(const char* path) {
  SPATE_TRY(check_present(path, "path"));
  if (*path == '\0') return fail(ENOENT, "the path is empty");
  if (std::string_view(path).starts_with("spate://")) {
    return fail(EINVAL, "{}: give the path within the cluster, such as /dir/file", path);
  }
  return client::Location{.path = path};
}

Result<> fill_attributes(const wire::InodeT& inode, spate_attributes* attributes) {
  SPATE_TRY(check_present(attributes, "attributes"));
  SPATE_TRY(check_size(attributes->size, sizeof attributes->size, "spate_attributes"));
  const spate_attributes ours{.size = attributes->size,
                              .inode = raw(inode.id),
                              .length = inode.length,
                              .mode = client::posix_mode(inode),
                              .links = inode.links,
                              .uid = inode.uid,
                              .gid = inode.gid,
                              .atime_ns = inode.atime_ns,
                              .mtime_ns = inode.mtime_ns,
                              .ctime_ns = inode.ctime_ns};
  copy_out(&ours, sizeof ours, attributes, ours.size);
  return {};
}

}  // namespace spate::capi

using namespace spate;
using namespace spate::capi;

int spate_stat(spate_client* client, const char* path, uint32_t flags,
               spate_attributes* attributes) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(client));
    SPATE_TRY(check_flags(flags, SPATE_NO_FOLLOW));
    const client::Location location = SPATE_TRY(locate(path));
    const bool follow = (flags & SPATE_NO_FOLLOW) == 0;
    const wire::InodeT inode = SPATE_TRY(held->library->stat(held->caller, location, follow));
    return fill_attributes(inode, attributes);
  });
}

int spate_mkdir(spate_client* client, const char* path, uint32_t mode) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(client));
    const client::Location location = SPATE_TRY(locate(path));
    SPATE_TRY(held->library->make_directory(held->caller, location, mode & ALLPERMS));
    return {};
  });
}

int spate_unlink(spate_client* client, const char* path) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(client));
    const client::Location location = SPATE_TRY(locate(path));
    return held->library->unlink(held->caller, location);
  });
}

int spate_rmdir(spate_client* client, const char* path) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(client));
    const client::Location location = SPATE_TRY(locate(path));
    return held->library->remove_directory(held->caller, location);
  });
}

int spate_rename(spate_client* client, const char* from, const char* to, uint32_t flags) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(client));
    SPATE_TRY(check_flags(flags, SPATE_NO_REPLACE));
    const client::Location source = SPATE_TRY(locate(from));
    const client::Location target = SPATE_TRY(locate(to));
    const auto how =
        (flags & SPATE_NO_REPLACE) != 0 ? client::Rename::no_replace : client::Rename::replace;
    return held->library->rename(held->caller, source, target, how);
  });
}

int spate_opendir(spate_client* client, const char* path, spate_directory** directory) {
  return guarded([&]() -> Result<> {
    SPATE_TRY(check_present(static_cast<const void*>(directory), "directory"));
    *directory = nullptr;
    auto handle = std::make_unique<spate_directory>();
    handle->client = SPATE_TRY(hold(client));
    const client::Location location = SPATE_TRY(locate(path));
    const wire::InodeT inode = SPATE_TRY(client->library->stat(client->caller, location, true));
    if (inode.kind != wire::FileKind::directory) return fail_system(ENOTDIR, path);
    handle->inode = inode.id;
    handle->seal = client::first_seal(inode);
    handle->page = SPATE_TRY(client->library->list(client->caller, inode.id, "", 0, handle->seal));
    *directory = handle.release();
    return {};
  });
}

int spate_readdir(spate_directory* directory, const char** name, spate_attributes* attributes) {
  return guarded([&]() -> Result<int> {
    SPATE_TRY(check_usable(directory, "directory"));
    SPATE_TRY(check_present(static_cast<const void*>(name), "name"));
    auto& [client, inode, seal, page, next] = *directory;
    if (next == page.entries.size() && page.more && next > 0) {
      page = SPATE_TRY(
          client->library->list(client->caller, inode, page.entries.back()->name, 0, seal));
      next = 0;
    }
    if (next == page.entries.size()) return 0;
    const wire::ListEntryT& entry = *page.entries[next];
    if (attributes != nullptr) SPATE_TRY(fill_attributes(*entry.inode, attributes));
    *name = entry.name.c_str();
    ++next;
    return 1;
  });
}

int spate_closedir(spate_directory* directory) {
  delete directory;
  return 0;
}
