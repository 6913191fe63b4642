// The files of a cluster, reached through the client library.
#include <cerrno>

#include "capi/posix_mode.h"
#include "cli/volume.h"
#include "client/client.h"

namespace spate::cli {
namespace {

// A server knows only the part of the path that it was sent. Where the errno is the whole story,
// tell it about the path that the user knows.
template <class T>
Result<T> about(const std::string& shown, Result<T> result) {
  if (result) return result;
  const int code = result.error().code;
  for (const int plain : {ENOENT, EEXIST, ENOTDIR, EISDIR, EACCES, ENOTEMPTY, ELOOP}) {
    if (code == plain) return fail_system(code, shown);
  }
  return fail_about(shown, result.error());
}

client::Location locate(const Place& place) {
  return {.at = place.directory == 0 ? InodeId::root : InodeId{place.directory},
          .path = place.path};
}

class ClusterStream final : public Stream {
 public:
  ClusterStream(std::shared_ptr<client::File> file, std::string shown)
      : file_(std::move(file)), shown_(std::move(shown)) {}

  void read(Buffer into, Callback<size_t> done) override {
    const uint64_t offset = std::exchange(offset_, offset_ + into.size());
    file_->read(offset, std::move(into), naming(std::move(done)));
  }

  void write(Buffer data, Callback<> done) override {
    const uint64_t offset = std::exchange(offset_, offset_ + data.size());
    file_->write(offset, std::move(data), naming(std::move(done)));
  }

  Result<> finish() override { return about(shown_, file_->flush()); }

 private:
  template <class T>
  Callback<T> naming(Callback<T> done) const {
    return [shown = shown_, done = std::move(done)](Result<T> result) mutable {
      done(about(shown, std::move(result)));
    };
  }

  std::shared_ptr<client::File> file_;
  std::string shown_;
  uint64_t offset_ = 0;
};

class ClusterVolume final : public Volume {
 public:
  ClusterVolume(client::Client& client, const std::string& addresses)
      : client_(client), device_(cluster_device(addresses)) {}

  // By inode, so that the servers walk no path and a tree may be of any depth.
  Place child(const Place& directory, const Attributes& attributes,
              const std::string& name) override {
    return {this, name, join_path(directory.shown, name), attributes.identity.inode};
  }

  Result<Attributes> stat(const Place& place, bool follow) override {
    return describe(SPATE_TRY(about(place.shown, client_.stat(caller_, locate(place), follow))));
  }

  Result<> list(const Place& directory, const Attributes& attributes,
                const Visitor& visit) override {
    const InodeId inode{attributes.identity.inode};
    std::string after;
    while (true) {
      const wire::ListReplyT page =
          SPATE_TRY(about(directory.shown, client_.list(caller_, inode, after)));
      for (const auto& entry : page.entries) SPATE_TRY(visit(entry->name, describe(*entry->inode)));
      if (!page.more || page.entries.empty()) return {};
      after = page.entries.back()->name;
    }
  }

  Result<std::unique_ptr<Stream>> open(const Place& place, Access access, uint32_t mode) override {
    const client::OpenOptions options{.read = access == Access::read,
                                      .write = access != Access::read,
                                      .create = access == Access::create,
                                      .exclusive = access == Access::create,
                                      .truncate = access == Access::overwrite,
                                      .mode = mode};
    return std::make_unique<ClusterStream>(
        SPATE_TRY(about(place.shown, client_.open(caller_, locate(place), options))), place.shown);
  }

  Result<> make_directory(const Place& place, uint32_t mode) override {
    SPATE_TRY(about(place.shown, client_.make_directory(caller_, locate(place), mode)));
    return {};
  }

  Result<> make_symlink(const Place& place, const std::string& target) override {
    SPATE_TRY(about(place.shown, client_.make_symlink(caller_, locate(place), target)));
    return {};
  }

  Result<> apply(const Place& place, const Attributes& attributes) override {
    wire::ChangeRequestT changes;
    changes.follow = !attributes.is_symlink();
    changes.mtime_ns = attributes.mtime_ns;
    if (!attributes.is_symlink()) changes.mode = attributes.mode & ALLPERMS;
    SPATE_TRY(about(place.shown, client_.change(caller_, locate(place), std::move(changes))));
    return {};
  }

  Result<> remove(const Place& place, bool directory) override {
    return about(place.shown, directory ? client_.remove_directory(caller_, locate(place))
                                        : client_.unlink(caller_, locate(place)));
  }

 private:
  Attributes describe(const wire::InodeT& inode) const {
    return {.identity = {true, device_, raw(inode.id), inode.ctime_ns},
            .mode = capi::posix_mode(inode),
            .links = inode.links,
            .uid = inode.uid,
            .gid = inode.gid,
            .length = inode.length,
            .mtime_ns = inode.mtime_ns,
            .symlink_target = inode.symlink_target};
  }

  client::Client& client_;
  const uint64_t device_;
  const wire::CallerT caller_ = client::this_process();
};

}  // namespace

std::unique_ptr<Volume> make_cluster_volume(client::Client& client, const std::string& addresses) {
  return std::make_unique<ClusterVolume>(client, addresses);
}

}  // namespace spate::cli
