#include "sort/input.h"

#include <algorithm>
#include <cerrno>

#include "base/random.h"
#include "sort/plan.h"

namespace spate::sort {

Result<Input> Input::list(Job& job, const Path& path) {
  const auto stat = [&](const client::Location& location, const std::string& shown) {
    Result<wire::InodeT> found = job.client.stat(job.caller, location, true);
    return found ? found : fail_about(shown, found.error());
  };
  Input input;
  input.path_ = path;
  const wire::InodeT top = SPATE_TRY(stat({.path = path.path}, path.shown));
  input.inode_ = top.id;
  if (top.kind != wire::FileKind::directory) {
    SPATE_TRY(input.add("", top));
    return input;
  }
  for (std::string after;;) {
    const Result<wire::ListReplyT> page = job.client.list(job.caller, top.id, after);
    if (!page) return fail_about(path.shown, page.error());
    for (const auto& entry : page->entries) {
      after = entry->name;
      const bool is_link = entry->inode->kind == wire::FileKind::symlink;
      SPATE_TRY(input.add(
          after, is_link ? SPATE_TRY(stat({top.id, after}, input.shown(after))) : *entry->inode));
    }
    if (!page->more || page->entries.empty()) return input;
  }
}

Result<> Input::add(std::string name, const wire::InodeT& file) {
  if (file.kind != wire::FileKind::file) {
    return fail(EINVAL, "{} is not a regular file", shown(name));
  }
  if (file.length % record_bytes != 0) {
    return fail(EINVAL, "{} has {} bytes, which is no multiple of the {} in a record", shown(name),
                file.length, record_bytes);
  }
  if (entries_.size() == max_parts) {
    return fail(E2BIG, "{} has more than the limit of {} files", path_.shown, max_parts);
  }
  records_ += file.length / record_bytes;
  if (records_ >= max_records) {
    return fail(EFBIG, "{} has more than the limit of {} records", path_.shown, max_records - 1);
  }
  for (const uint64_t fact : {raw(file.id), file.length, file.data_version}) {
    mark_ = mix64(mark_ + fact);
  }
  entries_.push_back({std::move(name), records_});
  return {};
}

std::string Input::describe() const {
  return fmt::format("{} records (version {:016x})", records_, mark_);
}

Result<> Input::check_unchanged(Job& job) const {
  if (SPATE_TRY(list(job, path_)).mark_ == mark_) return {};
  return fail(ESTALE, "{} has changed meanwhile", path_.shown);
}

std::string Input::shown(const std::string& name) const {
  if (name.empty() || path_.shown.ends_with('/')) return path_.shown + name;
  return path_.shown + '/' + name;
}

size_t Input::index_of(uint64_t position) const {
  return std::ranges::upper_bound(entries_, position, {}, &Entry::end) - entries_.begin();
}

std::string Input::name_record(uint64_t position) const {
  const size_t index = index_of(position);
  return fmt::format("record {} of {}", position - start_of(index), shown(entries_[index].name));
}

Result<> Input::Reader::read(uint64_t position, std::span<std::byte> into) {
  while (!into.empty()) {
    const size_t index = input_.index_of(position);
    const auto& [name, end] = input_.entries_.at(index);
    if (index != open_index_) {
      open_ = SPATE_TRY(open_file(job_, {input_.inode_, name}, input_.shown(name), {.read = true}));
      open_index_ = index;
    }
    const size_t size = std::min(into.size(), (end - position) * record_bytes);
    SPATE_TRY(transfers_.read(open_, (position - input_.start_of(index)) * record_bytes,
                              into.first(size)));
    position = end;
    into = into.subspan(size);
  }
  return {};
}

}  // namespace spate::sort
