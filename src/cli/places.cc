#include "cli/places.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cerrno>
#include <filesystem>

#include "cli/output.h"
#include "client/client.h"
#include "io/address.h"
#include "io/rpc.h"

namespace spate::cli {

bool is_missing_under_mount(const std::vector<VisibleMount>& mounts, const std::string& text) {
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(text, error);
  if (std::filesystem::exists(std::filesystem::symlink_status(path, error))) return false;
  while (path.has_relative_path() && !std::filesystem::exists(path, error)) {
    path = path.parent_path();
  }
  return find_mounted_path(mounts, path, true).has_value();
}

Result<std::optional<ClusterPath>> parse_cluster_path(const std::vector<VisibleMount>& mounts,
                                                      const std::string& text, bool follow) {
  if (!text.starts_with(remote_prefix)) {
    std::optional<MountedPath> mounted = find_mounted_path(mounts, text, follow);
    if (!mounted) return std::nullopt;
    return ClusterPath{mounted->mount.cluster, mounted->path, mounted->mount};
  }
  const std::string rest = text.substr(remote_prefix.size());
  const size_t slash = rest.find('/');
  const std::string cluster = rest.substr(0, slash);
  if (!cluster.empty() && !io::parse_address_list(cluster)) {
    return fail(misuse, "{}: write spate:///dir/file, or spate://HOST:PORT/dir/file", text);
  }
  return ClusterPath{cluster, slash == std::string::npos ? "/" : rest.substr(slash)};
}

Result<DirectPlace> find_direct_place(ClusterFlags flags, const std::string& text, bool to_change) {
  const std::vector<VisibleMount> mounts = visible_mounts();
  const auto remote = SPATE_TRY(parse_cluster_path(mounts, text, true));
  if (!remote && is_missing_under_mount(mounts, text)) return fail_system(ENOENT, text);
  if (!remote) return fail_outside_cluster(text);
  if (to_change && remote->mount && remote->mount->read_only) return fail_system(EROFS, text);
  if (!remote->cluster.empty()) flags.cluster = remote->cluster;
  return DirectPlace{SPATE_TRY(flags.options()), remote->path};
}

std::unexpected<Error> fail_outside_cluster(const std::string& text) {
  return fail(misuse,
              "{}: not under a SpateFS mount; for a path in the cluster, write spate:///dir/file",
              text);
}

std::string last_name(std::string_view text) {
  if (text.starts_with(remote_prefix)) {
    text.remove_prefix(std::min(text.size(), text.find('/', remote_prefix.size())));
  }
  text = text.substr(0, text.find_last_not_of('/') + 1);
  return std::string(text.substr(text.rfind('/') + 1));
}

Result<> for_each_place(const std::vector<ResolvedPlace>& places,
                        const std::function<Result<>(const Place&)>& action) {
  Result<> outcome;
  for (const ResolvedPlace& resolved : places) {
    Result<> result = action(resolved.place);
    if (result) continue;
    if (result.error().code == EPIPE) return result;
    report(result.error().message);
    outcome = fail(Error{result.error().code, ""});
  }
  return outcome;
}

Places::Places(ClusterFlags flags) : flags_(std::move(flags)) {}

Places::~Places() = default;

Result<ResolvedPlace> Places::resolve(const std::string& text, bool follow) {
  ResolvedPlace resolved{{.volume = local_.get(), .path = text, .shown = text}};
  const std::optional<ClusterPath> remote = SPATE_TRY(parse_cluster_path(mounts_, text, follow));
  if (!remote) {
    resolved.in_cluster = is_missing_under_mount(mounts_, text);
    return resolved;
  }
  const std::optional<VisibleMount>& mount = remote->mount;
  resolved.in_cluster = true;
  resolved.is_mount_point = mount && mount->root == remote->path;
  resolved.is_read_only = mount && mount->read_only;
  if (resolved.is_read_only) return resolved;
  if (mount && holds_read_only_mount(mounts_, {*mount, remote->path})) return resolved;

  if (!volumes_.contains(remote->cluster)) {
    volumes_.emplace(remote->cluster, connect(remote->cluster));
  }
  const Result<Volume*>& volume = volumes_.at(remote->cluster);
  if (!volume) {
    const bool lacks_key = flags_.key_file.empty() && !io::is_transient(volume.error());
    if (mount && lacks_key) return resolved;
    return fail(volume.error());
  }
  if (mount && !SPATE_TRY(has_same_folder(**volume, *mount, text))) return resolved;
  resolved.place.volume = *volume;
  resolved.place.path = remote->path;
  return resolved;
}

Result<std::vector<ResolvedPlace>> Places::resolve_in_clusters(
    const std::vector<std::string>& texts, bool follow) {
  std::vector<ResolvedPlace> places;
  for (const std::string& text : texts) {
    places.push_back(SPATE_TRY(resolve(text, follow)));
    if (!places.back().in_cluster) return fail_outside_cluster(text);
  }
  return places;
}

// The kernel keeps the old name of a working directory or a bind mount that another client has
// moved or removed. In the cluster, that name may be another directory's by now.
Result<bool> Places::has_same_folder(Volume& volume, const VisibleMount& mount,
                                     const std::string& text) const {
  const std::filesystem::path named = text.substr(0, text.find_last_not_of('/') + 1);
  const std::string folder = named.has_parent_path() ? named.parent_path().native() : ".";
  struct statx seen{};
  if (statx(AT_FDCWD, folder.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &seen) != 0) {
    return false;
  }
  if (makedev(seen.stx_dev_major, seen.stx_dev_minor) != mount.device) return true;
  if (const std::optional<MountedPath> mounted = find_mounted_path(mounts_, folder, true)) {
    const Result<Attributes> found =
        volume.stat({.volume = &volume, .path = mounted->path, .shown = text}, true);
    if (!found && io::is_transient(found.error())) return fail(found.error());
    if (!found || found->identity.inode == seen.stx_ino) return true;
  }
  return fail(ESTALE, "{}: the directory that holds it has been moved", text);
}

Result<Volume*> Places::connect(const std::string& cluster) {
  ClusterFlags flags = flags_;
  if (!cluster.empty()) flags.cluster = cluster;
  const client::Options options = SPATE_TRY(flags.options());
  std::unique_ptr<client::Client> client = SPATE_TRY(client::Client::connect(options));
  // One cluster must be one volume however it is addressed, or a file could pass for two.
  for (const Connection& earlier : connections_) {
    const ClusterId known = SPATE_TRY(earlier.client->status()).cluster;
    if (known == SPATE_TRY(client->status()).cluster) return earlier.volume.get();
  }
  std::unique_ptr<Volume> volume =
      make_cluster_volume(*client, fmt::to_string(fmt::join(options.meta_addresses, ",")));
  connections_.push_back({std::move(client), std::move(volume)});
  return connections_.back().volume.get();
}

}  // namespace spate::cli
