#include "cli/fsck_report.h"

#include <array>

#include "base/text.h"
#include "meta/namespace_check.h"

namespace spate::cli {
namespace {

constexpr size_t max_lines = 10'000;

std::string_view name_of(Finding::Kind kind) {
  constexpr std::array names = {"metadata", "unreachable", "disagreement", "leak",
                                "damage",   "repaired",    "past_length"};
  return names.at(raw(kind));
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

void FsckReport::add(Finding finding) {
  const std::lock_guard lock(mutex_);
  List& list = finding.kind < Finding::Kind::repaired ? problems_ : notes_;
  ++list.total;
  const bool merges = finding.kind != Finding::Kind::metadata && finding.inode != InodeId::none;
  const std::tuple key(finding.kind, finding.inode,
                       merges ? std::string() : finding.name + '/' + finding.text);
  if (list.lines.size() >= max_lines && !list.lines.contains(key)) {
    ++list.left_out;
    return;
  }
  ++list.lines.try_emplace(key, Line{std::move(finding)}).first->second.count;
}

void FsckReport::count_inodes(uint64_t count) {
  const std::lock_guard lock(mutex_);
  inodes_ += count;
}

void FsckReport::count_chunks(uint64_t count) {
  const std::lock_guard lock(mutex_);
  chunks_ += count;
}

Result<> FsckReport::name_files(meta::Auditor& auditor) {
  const std::lock_guard lock(mutex_);
  std::set<InodeId> inodes;
  for (const List* list : {&problems_, &notes_}) {
    for (const auto& [key, line] : list->lines) inodes.insert(line.finding.inode);
  }
  const std::map<InodeId, std::string> paths = SPATE_TRY(meta::find_paths(auditor, inodes));
  for (List* list : {&problems_, &notes_}) {
    for (auto& [key, line] : list->lines) {
      const InodeId inode = line.finding.inode;
      if (const auto found = paths.find(inode); found != paths.end()) line.path = found->second;
      if (line.finding.name.empty()) continue;
      if (line.path.empty()) {
        line.path = inode == InodeId::none ? "<lost>" : fmt::format("<inode {}>", raw(inode));
      }
      line.path += (inode == InodeId::root ? "" : "/") + line.finding.name;
    }
  }
  return {};
}

bool FsckReport::is_clean() const {
  const std::lock_guard lock(mutex_);
  return problems_.total == 0;
}

JsonObject FsckReport::to_json() const {
  const auto objects_of = [](const List& list) {
    std::vector<JsonObject> objects;
    for (const auto& [key, line] : list.lines) {
      const Finding& finding = line.finding;
      JsonObject& object = objects.emplace_back();
      object.set("kind", name_of(finding.kind));
      if (!line.path.empty()) object.set("path", line.path);
      if (finding.inode != InodeId::none && finding.name.empty()) {
        object.set("inode", raw(finding.inode));
      }
      object.set("message", finding.text).set("count", line.count);
    }
    return objects;
  };
  const std::lock_guard lock(mutex_);
  JsonObject object;
  object.set("clean", problems_.total == 0)
      .set("inodes", inodes_)
      .set("chunks", chunks_)
      .set("problems", objects_of(problems_))
      .set("problems_left_out", problems_.left_out)
      .set("notes", objects_of(notes_))
      .set("notes_left_out", notes_.left_out);
  return object;
}

std::string FsckReport::to_text() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const auto& [list, word] : {std::pair{&notes_, "note"}, {&problems_, "problem"}}) {
    for (const auto& [key, line] : list->lines) {
      std::string subject = line.path;
      if (subject.empty() && line.finding.inode != InodeId::none) {
        subject = fmt::format("inode {}", raw(line.finding.inode));
      }
      text += fmt::format("{}: {}{}{}", word, printable(subject), subject.empty() ? "" : ": ",
                          printable(line.finding.text));
      text += line.count > 1 ? fmt::format(" (and {} more like it)\n", line.count - 1) : "\n";
    }
    if (list->left_out > 0) text += fmt::format("{} not shown\n", counted(list->left_out, word));
  }
  return text + fmt::format(
                    "Checked {} and {}: {}\n", counted(inodes_, "inode"), counted(chunks_, "chunk"),
                    problems_.total == 0 ? "no problems" : counted(problems_.total, "problem"));
}

}  // namespace spate::cli
