// One file of a cluster, for the commands that ask the cluster what no mount can tell.
#pragma once

#include <cerrno>
#include <memory>
#include <string>

#include "cli/cluster_flags.h"
#include "client/client.h"

namespace spate::cli {

// A server knows only the part of the path that it was sent. Where the errno is the whole story,
// tell it about the path that the user knows.
template <class T>
Result<T> about(const std::string& shown, Result<T> result) {
  if (result) return result;
  const int code = result.error().code;
  for (const int plain : {ENOENT, EEXIST, ENOTDIR, EISDIR, ENOTEMPTY, ELOOP}) {
    if (code == plain) return fail_system(code, shown);
  }
  // These may come with the rule that was broken.
  if ((code == EPERM || code == EACCES) && result.error().message.ends_with(error_text(code)))
    return fail_system(code, shown);
  return fail_about(shown, result.error());
}

struct ClusterFile {
  enum class Intent { show, change };

  // Connects to the cluster of `text`, a path as users write it, and follows symlinks. A change
  // through a read-only mount gives EROFS.
  static Result<ClusterFile> find(ClusterFlags flags, const std::string& text, Intent intent);

  // Stays right if the file is renamed.
  client::Location location() const { return {.at = inode.id}; }

  std::unique_ptr<client::Client> client;
  wire::CallerT caller = client::this_process();
  wire::InodeT inode;
};

}  // namespace spate::cli
