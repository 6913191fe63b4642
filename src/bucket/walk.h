// Visits the regular files of a tree on many threads, in bounded memory.
#pragma once

#include "bucket/link.h"

namespace spate::bucket {

struct FoundFile {
  client::Location location;
  wire::InodeT inode;
  std::string path;  // From the top of the walk. Empty if the file is that top.
};

struct WalkOptions {
  std::string shown;  // The top's name, for messages.
  unsigned threads = 0;
  bool enters_links = false;
};

// What fails, in `visit` too, goes to the observer. It ends early only if the job is stopped.
Result<> walk_files(const Job& job, const wire::InodeT& top, const WalkOptions& options,
                    const std::function<Result<>(const FoundFile&)>& visit);

}  // namespace spate::bucket
