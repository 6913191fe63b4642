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
  return Output(job, std::move(path));
}

Result<std::optional<wire::InodeT>> Output::find_replaced() const {
  Result<wire::InodeT> existing = job_.client.stat(job_.caller, {.path = path_.path}, false);
  if (!existing && existing.error().code == ENOENT) return std::nullopt;
  if (SPATE_TRY(existing).kind != wire::FileKind::directory ||
      !SPATE_TRY(job_.client.list(job_.caller, existing->id, "", 1)).entries.empty()) {
    return fail(EEXIST, "it exists; the output must be new, or an empty directory");
  }
  if (existing->tree == existing->id || !existing->seals.empty() ||
      existing->attribute_list_bytes != 0 ||
      (job_.caller.uid != 0 && job_.caller.uid != existing->uid)) {
    return fail(EPERM,
                "the output cannot take the place of a directory with a quota, a seal, extended "
                "attributes or another owner; name a new one inside it");
  }
  return *std::move(existing);
}

Result<> Output::make_draft(const std::optional<wire::InodeT>& replaced) const {
  const client::Location draft{.path = draft_path_};
  const wire::InodeT made =
      SPATE_TRY(job_.client.make_directory(job_.caller, draft, 0777 & ~job_.umask));
  if (!replaced) return {};
  const wire::Layout& layout = replaced->layout;
  client::LayoutChange change{layout.chunk_bytes(), layout.stripe_width()};
  if (layout.chain_table() != made.layout.chain_table()) {
    change.replicas = SPATE_TRY(job_.client.replicas_of(layout));
  }
  SPATE_TRY(job_.client.set_layout(job_.caller, draft, change));
  wire::ChangeRequestT ownership;
  ownership.uid = replaced->uid;
  ownership.gid = replaced->gid;
  ownership.mode = replaced->mode;
  SPATE_TRY(job_.client.change(job_.caller, draft, std::move(ownership)));
  return {};
}

Result<> Output::begin(client::Team& team) {
  draft_path_ = fmt::format("{}/output-{}", team.workspace_path(), raw(team.workspace()));
  if (team.rank().leads()) {
    const auto replaced = find_replaced();
    const Result<> made = replaced ? make_draft(*replaced) : fail(replaced.error());
    if (!made) return fail_about(path_.shown, made.error());
  }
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
  SPATE_TRY(team.check_now());
  const Result<> renamed = job_.client.rename(job_.caller, {.path = draft_path_},
                                              {.path = path_.path}, client::Rename::replace);
  return renamed ? renamed : fail_about(path_.shown, renamed.error());
}

}  // namespace spate::sort
