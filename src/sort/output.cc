#include "sort/output.h"

#include <cerrno>

namespace spate::sort {
namespace {

std::string without_last_slashes(const std::string& path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

}  // namespace

std::string team_folder_for(const Path& path, std::string_view activity) {
  return fmt::format("{}.unfinished-{}", without_last_slashes(path.path), activity);
}

Result<Output> Output::check(Job& job, Path path, InodeId input) {
  path.path = without_last_slashes(path.path);
  const size_t name_start = path.path.rfind('/') + 1;
  const std::string name = path.path.substr(name_start);
  if (name.empty() || name == "." || name == "..") {
    return fail(EINVAL, "{}: the output needs a name of its own", path.shown);
  }
  const auto parent = job.client.stat(job.caller, {.path = path.path.substr(0, name_start)}, true);
  if (!parent) return fail_about(path.shown, parent.error());
  if (parent->id == input) return fail(EINVAL, "{} lies within the input", path.shown);

  Output output(job, path);
  Result<wire::InodeT> existing = job.client.stat(job.caller, {parent->id, name}, false);
  if (!existing && existing.error().code == ENOENT) return output;
  if (!existing) return fail_about(path.shown, existing.error());
  const Result<wire::ListReplyT> held = job.client.list(job.caller, existing->id, "", 1);
  if (existing->kind != wire::FileKind::directory || (held && !held->entries.empty())) {
    return fail(EEXIST, "{} exists; the output must be new, or an empty directory", path.shown);
  }
  if (!held) return fail_about(path.shown, held.error());
  if (existing->tree == existing->id || !existing->seals.empty()) {
    return fail(EPERM, "{} has a quota or a seal, and so cannot be replaced by the output",
                path.shown);
  }
  output.replaced_ = *std::move(existing);
  return output;
}

Result<> Output::make_folder(const client::Location& location) const {
  const uint32_t mode = replaced_ ? replaced_->mode : 0777 & ~job_.umask;
  const wire::InodeT made = SPATE_TRY(job_.client.make_directory(job_.caller, location, mode));
  if (!replaced_) return {};
  const wire::Layout& layout = replaced_->layout;
  client::LayoutChange change{layout.chunk_bytes(), layout.stripe_width()};
  if (layout.chain_table() != made.layout.chain_table()) {
    change.replicas = SPATE_TRY(job_.client.replicas_of(layout));
  }
  SPATE_TRY(job_.client.set_layout(job_.caller, location, change));
  return {};
}

Result<> Output::begin(client::Team& team) {
  draft_path_ = fmt::format("{}/output-{}", team.workspace_path(), raw(team.workspace()));
  if (team.rank().leads()) SPATE_TRY(make_folder({.path = draft_path_}));
  SPATE_TRY(team.broadcast(""));
  draft_ = SPATE_TRY(job_.client.stat(job_.caller, {.path = draft_path_}, false)).id;
  return {};
}

Result<OpenFile> Output::create_part(uint64_t number) const {
  const std::string name = fmt::format("part-{:05}", number);
  return open_file(job_, {draft_, name},
                   fmt::format("{}/{}", without_last_slashes(path_.shown), name),
                   {.write = true, .create = true, .exclusive = true});
}

Result<> Output::publish(client::Team& team, const std::function<Result<>()>& last_check) {
  SPATE_TRY(team.gather("", [](auto) { return Result<>(); }));
  if (!team.rank().leads()) return {};
  SPATE_TRY(last_check());
  const Result<> renamed = job_.client.rename(job_.caller, {.path = draft_path_},
                                              {.path = path_.path}, client::Rename::replace);
  return renamed ? renamed : fail_about(path_.shown, renamed.error());
}

}  // namespace spate::sort
