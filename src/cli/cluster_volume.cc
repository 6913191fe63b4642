// The files of a cluster, reached through the client library.
#include <algorithm>
#include <cerrno>

#include "cli/cluster_file.h"
#include "cli/tree_survey.h"
#include "cli/volume.h"
#include "client/buffered_file.h"
#include "client/client.h"
#include "client/posix_mode.h"

namespace spate::cli {
namespace {

client::Location locate(const Place& place) {
  return {place.directory == 0 ? InodeId::root : InodeId{place.directory}, place.path,
          SealId{place.seal}};
}

class ClusterStream final : public Stream {
 public:
  ClusterStream(client::Client& client, const wire::CallerT& caller,
                std::shared_ptr<client::File> file, std::string shown)
      : client_(client), caller_(caller), file_(std::move(file)), shown_(std::move(shown)) {}

  void read(Buffer into, Callback<size_t> done) override {
    const uint64_t offset = std::exchange(offset_, offset_ + into.size());
    file_->read(offset, std::move(into), naming(std::move(done)));
  }

  void write(Buffer data, Callback<> done) override {
    const uint64_t offset = std::exchange(offset_, offset_ + data.size());
    file_->write(offset, std::move(data), naming(std::move(done)));
  }

  Result<> finish() override { return about(shown_, file_->flush()); }

  Result<uint64_t> find(Region region, uint64_t offset) override {
    const auto what = region == Region::data ? client::Seek::data : client::Seek::hole;
    return about(shown_, seeker_.seek(offset, what));
  }

  Result<> move_to(uint64_t offset) override {
    offset_ = offset;
    return {};
  }

  Result<> set_length(uint64_t length) override {
    wire::ChangeRequestT changes;
    changes.length = length;
    SPATE_TRY(
        about(shown_, client_.change(caller_, {.at = file_->inode().id}, std::move(changes))));
    return {};
  }

 private:
  template <class T>
  Callback<T> naming(Callback<T> done) const {
    return [shown = shown_, done = std::move(done)](Result<T> result) mutable {
      done(about(shown, std::move(result)));
    };
  }

  client::Client& client_;
  const wire::CallerT& caller_;
  std::shared_ptr<client::File> file_;
  client::BufferedFile seeker_{file_, /*read_ahead=*/false};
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
    return {this, name, join_path(directory.shown, name), attributes.identity.inode,
            attributes.seal};
  }

  Result<Attributes> stat(const Place& place, bool follow) override {
    return describe(SPATE_TRY(about(place.shown, client_.stat(caller_, locate(place), follow))));
  }

  Result<> list(const Place& directory, const Attributes& attributes,
                const Visitor& visit) override {
    const InodeId inode{attributes.identity.inode};
    std::string after;
    while (true) {
      const wire::ListReplyT page = SPATE_TRY(
          about(directory.shown, client_.list(caller_, inode, after, 0, SealId{attributes.seal})));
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
        client_, caller_,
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

  Result<> make_special(const Place& place, const Attributes& model) override {
    const auto& kinds = wire::EnumValuesFileKind();
    const auto* kind = std::ranges::find(kinds, model.type(), client::posix_type);
    if (kind == std::end(kinds)) return fail_system(EINVAL, place.shown);
    SPATE_TRY(about(place.shown, client_.make_special(caller_, locate(place), *kind,
                                                      S_IRUSR | S_IWUSR, model.device)));
    return {};
  }

  Result<> make_link(const Place& place, const Place& existing) override {
    SPATE_TRY(about(place.shown, client_.link(caller_, locate(existing), locate(place))));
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

  Result<bool> detach(const Place& directory) override {
    const std::string& shown = directory.shown;
    const wire::InodeT top =
        SPATE_TRY(about(shown, client_.stat(caller_, locate(directory), false)));
    if (!SPATE_TRY(about(shown, is_worth_detaching(client_, caller_, top)))) return false;
    SPATE_TRY(about(shown, client_.detach(caller_, locate(directory))));
    return true;
  }

 private:
  Attributes describe(const wire::InodeT& inode) const {
    return {.identity = {true, device_, raw(inode.id), inode.ctime_ns},
            .mode = client::posix_mode(inode),
            .links = inode.links,
            .uid = inode.uid,
            .gid = inode.gid,
            .length = inode.length,
            .allocated_bytes = inode.allocated_bytes,
            .mtime_ns = inode.mtime_ns,
            .device = inode.device,
            .symlink_target = inode.symlink_target,
            .seal = raw(client::first_seal(inode))};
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
