// The names that the kernel may be using without asking. Its requests give only the inode, so it is
// let cache just one name of each: the one to check when a request must not act on a name that
// another client has changed. Thread-safe.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "client/client.h"
#include "fuse/mount.h"

namespace spate::fuse {

class CachedNames {
 public:
  // The kernel starts its clock a little after the reply.
  static constexpr Duration lifetime = cache_lifetime + 500ms;
  static constexpr size_t max_names = size_t{1} << 17;

  // Whether the kernel may cache this name of the inode. Call it before the reply that carries it.
  bool admit(const wire::InodeT& inode, const client::Location& name, TimePoint now);
  std::optional<client::Location> find(InodeId inode, TimePoint now);
  // Whether the inode, just found under `name`, may have been renamed from the name that is cached.
  // A rename sets the ctime, so without a new one these are two links.
  bool may_have_moved(const wire::InodeT& inode, const client::Location& name, TimePoint now);

  // The kernel updates its cache after the changes that it asks for itself.
  void on_removed(const client::Location& name);
  void on_renamed(const client::Location& from, const client::Location& to, client::Rename how);

 private:
  struct Record {
    InodeId inode;
    client::Location name;
    TimePoint expires;
    int64_t ctime_ns;
  };
  using Records = std::list<Record>;  // In order of expiry.
  using Key = std::pair<InodeId, std::string_view>;

  void expire(TimePoint now);
  void erase(Records::iterator record);
  std::optional<Records::iterator> unlist(const client::Location& name);
  void list(Records::iterator record);

  std::mutex mutex_;
  Records records_;
  std::unordered_map<InodeId, Records::iterator> by_inode_;
  // The latest for each name. An earlier one stays among the others until it expires, since a call
  // under way may have come by it.
  std::map<Key, Records::iterator> by_name_;
};

}  // namespace spate::fuse
