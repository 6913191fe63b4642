// The client library's front door, under the mount, the C API and the commands. Thread-safe.
// Calls without a callback block, and must not be made from a callback.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/file.h"
#include "client/options.h"
#include "wire/cluster.h"
#include "wire/meta.h"

namespace spate::client {

// A file by a path from a directory. An empty path means `at` itself.
struct Location {
  InodeId at = InodeId::root;
  std::string path;
};

struct OpenOptions {
  bool read = false;
  bool write = false;
  bool create = false;
  bool exclusive = false;
  bool truncate = false;
  uint32_t mode = 0644;
};

struct FileRead {
  File* file = nullptr;
  uint64_t offset = 0;
  Buffer into;
  Callback<size_t> done;
};

// This process's user and groups.
wire::CallerT this_process();

class Client {
 public:
  // Fails promptly, naming the cause, if no meta server answers or the key is wrong.
  static Result<std::unique_ptr<Client>> connect(Options options);
  // Every File must be gone first, and so every operation completed.
  ~Client();

  // The inodes that these return include this client's own unflushed writes.
  Result<wire::InodeT> stat(const wire::CallerT& caller, Location location, bool follow);
  // One page of a directory: the entries after the name `after`, up to `limit` if not zero.
  Result<wire::ListReplyT> list(const wire::CallerT& caller, InodeId directory, std::string after,
                                uint32_t limit = 0);
  // `changes` gives the attributes to set, and `follow`; its other fields are filled in here.
  Result<wire::InodeT> change(const wire::CallerT& caller, Location location,
                              wire::ChangeRequestT changes);

  Result<wire::InodeT> make_directory(const wire::CallerT& caller, Location location,
                                      uint32_t mode);
  Result<wire::InodeT> make_symlink(const wire::CallerT& caller, Location location,
                                    std::string target);
  Result<> unlink(const wire::CallerT& caller, Location location);
  Result<> remove_directory(const wire::CallerT& caller, Location location);
  Result<> rename(const wire::CallerT& caller, Location from, Location to, bool no_replace);

  // Follows symlinks. Everyone who has an inode open through this client shares one File, so the
  // caller must itself keep to the access that it asked for.
  Result<std::shared_ptr<File>> open(const wire::CallerT& caller, Location location,
                                     OpenOptions options);

  // File::read() for many ranges of any files, sent as one batch to each storage node.
  void read_many(std::vector<FileRead> reads);

  Result<wire::StatusReplyT> status();
  Result<> change_node(const wire::NodeRequestT& request);

 private:
  struct Parts;
  explicit Client(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace spate::client
