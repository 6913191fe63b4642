#include "client/manifest_sharing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

namespace spate::client {
namespace {

// So many holders advertise a memory, so that it can still be found when some have gone.
constexpr int links_per_memory = 8;

std::string link_name(const std::string& name, int slot) {
  return fmt::format("{}.{}", name, slot);
}

std::string path_of_descriptor(const FileDescriptor& descriptor) {
  return fmt::format("/proc/{}/fd/{}", getpid(), descriptor.get());
}

std::string target_of(int folder, const std::string& link) {
  std::array<char, 256> target{};
  const ssize_t size = readlinkat(folder, link.c_str(), target.data(), target.size());
  return {target.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

Result<FileDescriptor> open_private_folder(const std::string& path) {
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return fail_system(errno, path);
  FileDescriptor folder = SPATE_TRY(open_file(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  struct stat status{};
  if (fstat(folder.get(), &status) != 0) return fail_system(errno, path);
  if (status.st_uid != geteuid() || (status.st_mode & 077) != 0) {
    return fail(EPERM, "{} is not private to this user", path);
  }
  return folder;
}

// The memory that a link leads to. If there is none, the link is removed. A dead holder's process
// id may have been reused, so nothing is really opened until it is known to be the memory.
FileDescriptor follow_link(const FileDescriptor& folder, const std::string& link) {
  if (target_of(folder.get(), link).empty()) return {};
  const FileDescriptor handle(openat(folder.get(), link.c_str(), O_PATH | O_CLOEXEC));
  const std::string path = path_of_descriptor(handle);
  const std::string name = link.substr(0, link.rfind('.'));
  struct stat status{};
  if (handle.valid() && target_of(AT_FDCWD, path) == fmt::format("/memfd:{} (deleted)", name) &&
      fstat(handle.get(), &status) == 0 && status.st_uid == geteuid()) {
    return FileDescriptor(open(path.c_str(), O_RDWR | O_CLOEXEC));
  }
  unlinkat(folder.get(), link.c_str(), 0);
  return {};
}

FileDescriptor find_memory(const FileDescriptor& folder, const std::string& name) {
  FileDescriptor found;
  // Following every link frees the places of the dead.
  for (int slot = 0; slot < links_per_memory; ++slot) {
    FileDescriptor memory = follow_link(folder, link_name(name, slot));
    if (!found.valid()) found = std::move(memory);
  }
  return found;
}

void remove_dead_links(const FileDescriptor& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator link(path_of_descriptor(folder), error), end;
       !error && link != end; link.increment(error)) {
    follow_link(folder, link->path().filename());
  }
}

Result<FileDescriptor> make_memory(const std::string& name, size_t size) {
  FileDescriptor memory(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.valid() || fchmod(memory.get(), 0600) != 0 ||
      ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return fail_system(errno, "cannot make shared memory");
  }
  return memory;
}

}  // namespace

std::string SharedMemory::default_folder() { return fmt::format("/dev/shm/spate-{}", geteuid()); }

Result<std::unique_ptr<SharedMemory>> SharedMemory::attach(const std::string& folder,
                                                           const std::string& name, size_t size) {
  // Passing this limit raises SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) {
    return fail(EFBIG, "the limit on file sizes is below {} bytes", size);
  }
  FileDescriptor opened = SPATE_TRY(open_private_folder(folder));
  std::unique_ptr<SharedMemory> shared(new SharedMemory(std::move(opened), {}));
  shared->memory_ = find_memory(shared->folder_, name);
  if (!shared->memory_.valid()) {
    remove_dead_links(shared->folder_);
    shared->memory_ = SPATE_TRY(make_memory(name, size));
    // Of processes that start together, one makes the first link, and the rest join it.
    if (!shared->advertise(link_name(name, 0))) {
      FileDescriptor theirs = find_memory(shared->folder_, name);
      if (theirs.valid()) shared->memory_ = std::move(theirs);
    }
  }
  SPATE_TRY(shared->map(size));
  for (int slot = 0; slot < links_per_memory && shared->link_.empty(); ++slot) {
    shared->advertise(link_name(name, slot));
  }
  return shared;
}

SharedMemory::~SharedMemory() {
  // In a forked child, the link is still the parent's.
  if (!link_.empty() && target_of(folder_.get(), link_) == path_of_descriptor(memory_)) {
    unlinkat(folder_.get(), link_.c_str(), 0);
  }
}

bool SharedMemory::advertise(const std::string& link) {
  if (symlinkat(path_of_descriptor(memory_).c_str(), folder_.get(), link.c_str()) != 0) {
    return false;
  }
  link_ = link;
  return true;
}

Result<> SharedMemory::map(size_t size) {
  const int seals = fcntl(memory_.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory_.get(), &status) != 0 ||
      std::cmp_not_equal(status.st_size, size)) {
    return fail(EINVAL, "the shared memory is not fixed at {} bytes", size);
  }
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, memory_.get(), 0);
  if (start == MAP_FAILED) return fail_system(errno, "cannot map shared memory");
  bytes_ = Buffer(std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); }),
                  {static_cast<std::byte*>(start), size});
  return {};
}

Result<> SharedMemory::write(uint64_t offset, std::string_view bytes) const {
  const ssize_t count =
      pwrite(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (std::cmp_equal(count, bytes.size())) return {};
  return fail_system(count < 0 ? errno : ENOSPC, "cannot write to shared memory");
}

bool SharedMemory::is_zero_at(uint64_t offset) const {
  char byte = 0;
  return pread(memory_.get(), &byte, 1, static_cast<off_t>(offset)) != 1 || byte == 0;
}

}  // namespace spate::client
