// What a client does for files that are backed by objects in a bucket.
#pragma once

#include "client/file.h"
#include "wire/bucket.h"

namespace spate::client {

// Has the cluster load whatever is missing of the range, some segments at a time. Gives the bytes
// that had to be fetched, or ESTALE if the file is no longer backed. `warms` is as in LoadRequest.
void load_range(std::shared_ptr<File> file, Epoch epoch, uint64_t offset, uint64_t end, bool warms,
                Callback<uint64_t> done);

// Blocks until the file is an ordinary one, whose every byte is on the storage nodes. It costs
// nothing if the file is known to be one.
Result<> recall(File& file);

// As in ObjectRequest.
struct ObjectStep {
  InodeId inode{};
  wire::ObjectAction action = wire::ObjectAction::show;
  InodeId link{};
  std::string key;
  std::string etag;
  std::string upload;
  uint64_t data_version = 0;
  Epoch epoch{};
  uint64_t bytes = 0;
};

// Blocks.
Result<wire::ObjectReplyT> ask_about_object(Context& context, const ObjectStep& step,
                                            const wire::CallerT& caller = {});

}  // namespace spate::client
