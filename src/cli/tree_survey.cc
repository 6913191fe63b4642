#include "cli/tree_survey.h"

#include <cerrno>
#include <deque>

#include "meta/permissions.h"

namespace spate::cli {

Result<bool> is_worth_detaching(client::Client& client, const wire::CallerT& caller,
                                const wire::InodeT& top) {
  uint32_t seen = 0;
  std::string after;
  std::deque<wire::InodeT> directories{top};
  while (!directories.empty()) {
    const wire::InodeT& directory = directories.front();
    const Result<wire::ListReplyT> page =
        client.list(caller, directory.id, after, surveyed_entries + 1 - seen);
    if (!page && (page.error().code == EACCES || page.error().code == ENOENT)) return false;
    if (!page) return fail(page.error());
    for (const auto& entry : page->entries) {
      if (!meta::check_removal(caller, directory, *entry->inode)) return false;
      if (++seen > surveyed_entries) return true;
      if (entry->inode->kind == wire::FileKind::directory) directories.push_back(*entry->inode);
    }
    after = page->more && !page->entries.empty() ? page->entries.back()->name : "";
    if (after.empty()) directories.pop_front();
  }
  return false;
}

}  // namespace spate::cli
