#include "client/manifest_answers.h"

#include <cerrno>

#include "wire/access.h"

namespace spate::client {
namespace {

constexpr int max_symlinks_followed = 40;
constexpr size_t max_entries_listed = 1024;

// Where a path led. With neither an entry nor a refusal, it left the tree.
struct WalkEnd {
  std::optional<wire::ManifestEntry> entry;
  int refusal = 0;
};

WalkEnd refused(int code) { return {.refusal = code}; }

bool is_directory_entry(const wire::ManifestEntry& entry) {
  return entry.inode.kind == wire::FileKind::directory;
}

std::string_view past_slashes(std::string_view path) {
  return path.substr(std::min(path.find_first_not_of('/'), path.size()));
}

Result<WalkEnd> take_step(const wire::Manifest& manifest, const wire::CallerT& caller,
                          const wire::ManifestEntry& directory, std::string_view name) {
  if (!is_directory_entry(directory)) return refused(ENOTDIR);
  if (!wire::has_access(caller, directory.inode, wire::may_search)) return refused(EACCES);
  if (name.size() > wire::max_name_bytes) return refused(ENAMETOOLONG);
  if (name == ".") return WalkEnd{directory};
  if (name == "..") return WalkEnd{SPATE_TRY(manifest.find(directory.inode.parent))};
  WalkEnd child{SPATE_TRY(manifest.find(directory.position, name))};
  if (!child.entry) child.refusal = ENOENT;
  return child;
}

Result<WalkEnd> walk_path(const wire::Manifest& manifest, const ManifestQuestion& question,
                          bool follow) {
  std::string_view path = question.location.path;
  if (path.size() > wire::max_path_bytes || path.contains('\0')) return WalkEnd();
  path.remove_prefix(question.known_bytes);

  WalkEnd current{SPATE_TRY(manifest.find(question.from))};
  std::string expanded;  // Holds `path` once a symlink has been spliced into it.
  int symlinks = 0;
  while (current.entry && !past_slashes(path).empty()) {
    path = past_slashes(path);
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(name.size());
    WalkEnd child = SPATE_TRY(take_step(manifest, question.caller, *current.entry, name));
    if (!child.entry) return child;

    const wire::InodeT& inode = child.entry->inode;
    if (inode.kind == wire::FileKind::symlink && (follow || !path.empty())) {
      if (++symlinks > max_symlinks_followed) return refused(ELOOP);
      expanded = inode.symlink_target + std::string(path);
      path = expanded;
      if (path.starts_with('/')) current.entry = SPATE_TRY(manifest.find(InodeId::root));
    } else if (!path.empty() && !is_directory_entry(*child.entry)) {
      return refused(ENOTDIR);
    } else {
      current = std::move(child);
    }
  }
  return current;
}

template <class T>
ManifestAnswer<T> answer_without_entry(const Location& location, int refusal) {
  if (refusal == 0) return std::nullopt;
  if (location.path.empty()) return fail_system(refusal, fmt::format("inode {}", raw(location.at)));
  return fail_system(refusal, location.path);
}

}  // namespace

Result<ManifestAnswer<wire::InodeT>> stat_in(const wire::Manifest& manifest,
                                             const ManifestQuestion& question, bool follow) {
  WalkEnd end = SPATE_TRY(walk_path(manifest, question, follow));
  if (!end.entry) return answer_without_entry<wire::InodeT>(question.location, end.refusal);
  return ManifestAnswer<wire::InodeT>(std::move(end.entry->inode));
}

Result<ManifestAnswer<wire::InodeT>> open_in(const wire::Manifest& manifest,
                                             const ManifestQuestion& question) {
  const auto refuse =
      std::bind_front(answer_without_entry<wire::InodeT>, std::cref(question.location));
  WalkEnd end = SPATE_TRY(walk_path(manifest, question, true));
  if (!end.entry) return refuse(end.refusal);
  wire::InodeT& inode = end.entry->inode;
  if (inode.kind == wire::FileKind::symlink) return refuse(ELOOP);
  if (inode.kind == wire::FileKind::directory) return refuse(EISDIR);
  if (!wire::has_access(question.caller, inode, wire::may_read)) return refuse(EACCES);
  if (inode.kind != wire::FileKind::file) return refuse(ENXIO);
  return ManifestAnswer<wire::InodeT>(std::move(inode));
}

Result<ManifestAnswer<wire::ListReplyT>> list_in(const wire::Manifest& manifest,
                                                 const ManifestQuestion& question,
                                                 std::string_view after, uint32_t limit) {
  const auto refuse =
      std::bind_front(answer_without_entry<wire::ListReplyT>, std::cref(question.location));
  if (after.size() > wire::max_name_bytes) return refuse(ENAMETOOLONG);
  const WalkEnd end = SPATE_TRY(walk_path(manifest, question, true));
  if (!end.entry) return refuse(end.refusal);
  if (!is_directory_entry(*end.entry)) return refuse(ENOTDIR);
  const wire::InodeT& directory = end.entry->inode;
  if (!wire::has_access(question.caller, directory, wire::may_read | wire::may_search)) {
    return refuse(EACCES);
  }

  const size_t count = std::min<size_t>(limit == 0 ? SIZE_MAX : limit, max_entries_listed);
  auto entries = SPATE_TRY(manifest.list(end.entry->position, after, count + 1));
  wire::ListReplyT reply;
  reply.parent = directory.parent == InodeId::none ? directory.id : directory.parent;
  reply.more = entries.size() > count;
  if (reply.more) entries.pop_back();
  reply.entries.reserve(entries.size());
  for (wire::ManifestEntry& entry : entries) {
    wire::ListEntryT& listed = *reply.entries.emplace_back(std::make_unique<wire::ListEntryT>());
    listed.name = std::move(entry.name);
    listed.inode = std::make_unique<wire::InodeT>(std::move(entry.inode));
  }
  return ManifestAnswer<wire::ListReplyT>(std::move(reply));
}

}  // namespace spate::client
