#include "bucket/walk.h"

#include <cerrno>
#include <deque>
#include <semaphore>

#include "base/thread_pool.h"

namespace spate::bucket {
namespace {

// A directory on the way down, and what is left of its current page.
struct Level {
  wire::InodeT directory;
  std::string path;
  std::string after;
  bool has_more = true;
  std::deque<std::unique_ptr<wire::ListEntryT>> entries;
};

}  // namespace

Result<> walk_files(const Job& job, const wire::InodeT& top, const WalkOptions& options,
                    const std::function<Result<>(const FoundFile&)>& visit) {
  const auto report = [&](const std::string& path, const Error& error) {
    job.observer.on_failure(
        fail_about(path.empty() ? options.shown : options.shown + '/' + path, error).error());
  };
  std::counting_semaphore<> places(2 * std::ptrdiff_t{options.threads});
  ThreadPool pool("spate-walk", options.threads);
  const auto start = [&](FoundFile file) {
    places.acquire();
    pool.post([&, file = std::move(file)] {
      if (const Result<> visited = visit(file); !visited) report(file.path, visited.error());
      places.release();
    });
  };

  if (top.kind == wire::FileKind::file) start({{top.id, "", client::first_seal(top)}, top});
  std::deque<Level> levels;
  if (top.kind == wire::FileKind::directory) levels.emplace_back(top);
  while (!levels.empty()) {
    if (job.stop != nullptr && *job.stop) return fail(ECANCELED, "it was stopped");
    Level& level = levels.back();
    if (level.entries.empty() && level.has_more) {
      // Not from a manifest, which does not say what is exported.
      Result<wire::ListReplyT> page = job.client.list(job.caller, level.directory.id, level.after);
      if (!page && page.error().code != ESTALE) report(level.path, page.error());
      level.has_more = page && page->more;
      if (page) std::ranges::move(page->entries, std::back_inserter(level.entries));
    }
    if (level.entries.empty()) {
      levels.pop_back();
      continue;
    }
    const std::unique_ptr<wire::ListEntryT> entry = std::move(level.entries.front());
    level.entries.pop_front();
    level.after = entry->name;
    const wire::InodeT& inode = *entry->inode;
    if (inode.kind == wire::FileKind::file) {
      start({{level.directory.id, entry->name, client::first_seal(level.directory)},
             inode,
             level.path + entry->name});
    } else if (inode.kind == wire::FileKind::directory &&
               (options.enters_links || inode.bucket_link != inode.id)) {
      levels.emplace_back(inode, level.path + entry->name + '/');
    }
  }
  return {};
}

}  // namespace spate::bucket
