// The files that the kernel shows. Its streams do their work inside the call.
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/files.h"
#include "base/units.h"
#include "cli/volume.h"

namespace spate::cli {
namespace {

int64_t to_nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

timespec to_timespec(int64_t nanoseconds) {
  const Duration time(nanoseconds);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {.tv_sec = seconds.count(), .tv_nsec = (time - seconds).count()};
}

Result<> checked(int result, const std::string& name) {
  return result < 0 ? fail_system(errno, name) : Result<>{};
}

class LocalStream final : public Stream {
 public:
  LocalStream(FileDescriptor file, std::string name)
      : file_(std::move(file)), name_(std::move(name)) {}

  void read(Buffer into, Callback<size_t> done) override {
    size_t filled = 0;
    while (filled < into.size()) {
      const ssize_t count = ::read(file_.get(), into.data() + filled, into.size() - filled);
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return done(fail_system(errno, name_));
      if (count > 0) filled += count;
    }
    done(filled);
  }

  void write(Buffer data, Callback<> done) override {
    done(write_fully(file_.get(), data.view(), name_));
  }

  // Network file systems report failed writes here.
  Result<> finish() override { return checked(close(file_.release()), name_); }

  Result<uint64_t> find(Region region, uint64_t offset) override {
    return seek(offset, region == Region::data ? SEEK_DATA : SEEK_HOLE);
  }

  Result<> move_to(uint64_t offset) override {
    SPATE_TRY(seek(offset, SEEK_SET));
    return {};
  }

  Result<> set_length(uint64_t length) override {
    return checked(ftruncate(file_.get(), static_cast<off_t>(length)), name_);
  }

 private:
  Result<uint64_t> seek(uint64_t offset, int whence) {
    const off_t found = lseek(file_.get(), static_cast<off_t>(offset), whence);
    if (found < 0) return fail_system(errno, name_);
    return found;
  }

  FileDescriptor file_;
  std::string name_;
};

class LocalVolume final : public Volume {
 public:
  explicit LocalVolume(std::vector<VisibleMount> mounts) : mounts_(std::move(mounts)) {}

  Place child(const Place& directory, const Attributes&, const std::string& name) override {
    return {this, join_path(directory.path, name), join_path(directory.shown, name)};
  }

  Result<Attributes> stat(const Place& place, bool follow) override {
    struct stat status{};
    SPATE_TRY(checked((follow ? ::stat : ::lstat)(place.path.c_str(), &status), place.shown));
    Attributes attributes{.identity = identify(status),
                          .mode = status.st_mode,
                          .links = static_cast<uint32_t>(status.st_nlink),
                          .uid = status.st_uid,
                          .gid = status.st_gid,
                          .length = static_cast<uint64_t>(status.st_size),
                          .allocated_bytes = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE,
                          .mtime_ns = to_nanoseconds(status.st_mtim),
                          .device = status.st_rdev};
    if (attributes.is_symlink()) {
      std::array<char, PATH_MAX> target{};
      const ssize_t length = readlink(place.path.c_str(), target.data(), target.size());
      if (length < 0) return fail_system(errno, place.shown);
      attributes.symlink_target.assign(target.data(), length);
    }
    return attributes;
  }

  Result<> list(const Place& directory, const Attributes& attributes,
                const Visitor& visit) override {
    const auto close_listing = [](DIR* listing) { closedir(listing); };
    const std::unique_ptr<DIR, decltype(close_listing)> listing(opendir(directory.path.c_str()));
    if (!listing) return fail_system(errno, directory.shown);
    while (true) {
      errno = 0;
      const dirent* entry = readdir(listing.get());
      if (entry == nullptr) return errno == 0 ? Result<>{} : fail_system(errno, directory.shown);
      const std::string name = entry->d_name;
      if (name == "." || name == "..") continue;
      SPATE_TRY(visit(name, stat(child(directory, attributes, name), false)));
    }
  }

  Result<std::unique_ptr<Stream>> open(const Place& place, Access access, uint32_t mode) override {
    int flags = O_RDONLY;
    if (access == Access::create) flags = O_WRONLY | O_CREAT | O_EXCL;
    if (access == Access::overwrite) flags = O_WRONLY | O_TRUNC;
    return std::make_unique<LocalStream>(SPATE_TRY(open_file(place.path, flags, mode)),
                                         place.shown);
  }

  Result<> make_directory(const Place& place, uint32_t mode) override {
    return checked(mkdir(place.path.c_str(), mode), place.shown);
  }

  Result<> make_symlink(const Place& place, const std::string& target) override {
    return checked(symlink(target.c_str(), place.path.c_str()), place.shown);
  }

  Result<> make_special(const Place& place, const Attributes& model) override {
    return checked(mknod(place.path.c_str(), model.type() | S_IRUSR | S_IWUSR, model.device),
                   place.shown);
  }

  Result<> make_link(const Place& place, const Place& existing) override {
    return checked(link(existing.path.c_str(), place.path.c_str()), place.shown);
  }

  Result<> apply(const Place& place, const Attributes& attributes) override {
    const char* path = place.path.c_str();
    const std::array times{timespec{.tv_nsec = UTIME_OMIT}, to_timespec(attributes.mtime_ns)};
    const int flags = attributes.is_symlink() ? AT_SYMLINK_NOFOLLOW : 0;
    SPATE_TRY(checked(utimensat(AT_FDCWD, path, times.data(), flags), place.shown));
    if (attributes.is_symlink()) return {};
    return checked(chmod(path, attributes.mode & ALLPERMS), place.shown);
  }

  Result<> remove(const Place& place, bool directory) override {
    return checked((directory ? rmdir : unlink)(place.path.c_str()), place.shown);
  }

  Result<bool> detach(const Place&) override { return false; }

 private:
  Identity identify(const struct stat& status) const {
    Identity identity{false, status.st_dev, status.st_ino, to_nanoseconds(status.st_ctim)};
    for (const VisibleMount& mount : mounts_) {
      if (mount.device != status.st_dev) continue;
      identity.in_cluster = true;
      identity.device = cluster_device(mount.cluster);
    }
    return identity;
  }

  const std::vector<VisibleMount> mounts_;
};

}  // namespace

std::unique_ptr<Volume> make_local_volume(std::vector<VisibleMount> mounts) {
  return std::make_unique<LocalVolume>(std::move(mounts));
}

std::unique_ptr<Stream> make_output_stream() {
  return std::make_unique<LocalStream>(FileDescriptor(dup(STDOUT_FILENO)), "standard output");
}

}  // namespace spate::cli
