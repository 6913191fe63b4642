// One interface to the files of a cluster and those of this machine, so that each file command is
// written once for every direction.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/result.h"
#include "cli/mounted_paths.h"

namespace spate::client {
class Client;
}

namespace spate::cli {

class Volume;

// A file that may or may not exist.
struct Place {
  Volume* volume = nullptr;
  std::string path;
  std::string shown;       // As the user would write it.
  uint64_t directory = 0;  // In a cluster, the inode where `path` starts; zero for the root.
  uint64_t seal = 0;       // One that `directory` has, if any.
};

// Tells whether two places are one file, even when one is seen through a mount.
struct Identity {
  bool in_cluster = false;
  uint64_t device = 0;  // In a cluster, cluster_device().
  uint64_t inode = 0;
  int64_t ctime_ns = 0;

  // A cluster has many addresses, and mounts of it that use different ones can be compared only by
  // what they show.
  bool same_as(const Identity& other) const {
    return in_cluster == other.in_cluster && inode == other.inode &&
           (device == other.device || (in_cluster && ctime_ns == other.ctime_ns));
  }
};

inline uint64_t cluster_device(const std::string& addresses) {
  return std::hash<std::string>()(addresses);
}

struct Attributes {
  Identity identity;
  uint32_t mode = 0;  // As st_mode.
  uint32_t links = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t length = 0;
  uint64_t allocated_bytes = 0;
  int64_t mtime_ns = 0;
  uint64_t device = 0;  // As st_rdev.
  std::string symlink_target;
  uint64_t seal = 0;  // In a cluster, one that it has, if any.

  uint32_t type() const { return mode & S_IFMT; }
  bool is_directory() const { return S_ISDIR(mode); }
  bool is_symlink() const { return S_ISLNK(mode); }
  bool is_file() const { return S_ISREG(mode); }
  bool is_device() const { return S_ISCHR(mode) || S_ISBLK(mode); }
  bool is_special() const { return !is_directory() && !is_symlink() && !is_file(); }
};

// A file that is read or written from start to end, for one thread. Each call deals with the bytes
// after those of the call before, whether or not that has completed. Callbacks must not block.
class Stream {
 public:
  enum class Region { data, hole };

  virtual ~Stream() = default;
  // The count is short only at the end.
  virtual void read(Buffer into, Callback<size_t> done) = 0;
  virtual void write(Buffer data, Callback<> done) = 0;
  // Ends the writing, once every write has completed.
  virtual Result<> finish() = 0;

  // The rest is for regular files, with nothing in flight.

  // Where the first such region at or after `offset` is; ENXIO as from lseek(2). Call move_to()
  // before reading again.
  virtual Result<uint64_t> find(Region region, uint64_t offset) = 0;
  virtual Result<> move_to(uint64_t offset) = 0;
  virtual Result<> set_length(uint64_t length) = 0;
};

// Thread-safe. Errors name the place as it is shown.
class Volume {
 public:
  enum class Access { read, create, overwrite };
  // An entry may have a name and yet attributes that cannot be read. An error ends the listing.
  using Visitor = std::function<Result<>(const std::string& name, Result<Attributes> attributes)>;

  virtual ~Volume() = default;

  // The entry `name` of `directory`, whose attributes are given.
  virtual Place child(const Place& directory, const Attributes& attributes,
                      const std::string& name) = 0;

  virtual Result<Attributes> stat(const Place& place, bool follow) = 0;
  virtual Result<> list(const Place& directory, const Attributes& attributes,
                        const Visitor& visit) = 0;

  // `create` gives EEXIST if the name is taken. No umask is applied to `mode` in a cluster.
  virtual Result<std::unique_ptr<Stream>> open(const Place& place, Access access,
                                               uint32_t mode) = 0;
  virtual Result<> make_directory(const Place& place, uint32_t mode) = 0;
  virtual Result<> make_symlink(const Place& place, const std::string& target) = 0;
  // A FIFO, a socket or a device like `model`, private to its owner.
  virtual Result<> make_special(const Place& place, const Attributes& model) = 0;
  virtual Result<> make_link(const Place& place, const Place& existing) = 0;
  // Sets the mtime and, except on a symlink, the permissions.
  virtual Result<> apply(const Place& place, const Attributes& attributes) = 0;
  virtual Result<> remove(const Place& place, bool directory) = 0;
  // Takes a directory away at once, to be emptied in the background. Gives false, and does nothing,
  // where removing it entry by entry is the only way, is as quick, or has errors to tell.
  virtual Result<bool> detach(const Place& directory) = 0;
};

inline std::string join_path(const std::string& directory, const std::string& name) {
  return directory.ends_with('/') ? directory + name : directory + "/" + name;
}

std::unique_ptr<Volume> make_local_volume(std::vector<VisibleMount> mounts);
std::unique_ptr<Volume> make_cluster_volume(client::Client& client, const std::string& addresses);

// Writes to standard output.
std::unique_ptr<Stream> make_output_stream();

}  // namespace spate::cli
