// Open files, and the blocking calls on them.
#include <sys/stat.h>

#include <limits>

#include "base/wait.h"
#include "capi/handles.h"

namespace spate::capi {
namespace {

Result<client::OpenOptions> open_options(uint32_t flags, uint32_t mode) {
  SPATE_TRY(check_flags(
      flags, SPATE_READ | SPATE_WRITE | SPATE_CREATE | SPATE_EXCLUSIVE | SPATE_TRUNCATE));
  const client::OpenOptions options{.read = (flags & SPATE_READ) != 0,
                                    .write = (flags & SPATE_WRITE) != 0,
                                    .create = (flags & SPATE_CREATE) != 0,
                                    .exclusive = (flags & SPATE_EXCLUSIVE) != 0,
                                    .truncate = (flags & SPATE_TRUNCATE) != 0,
                                    .mode = mode & ALLPERMS};
  if (!options.read && !options.write) return fail(EINVAL, "give SPATE_READ, SPATE_WRITE or both");
  if (options.truncate && !options.write) return fail(EINVAL, "SPATE_TRUNCATE needs SPATE_WRITE");
  if (options.exclusive && !options.create) {
    return fail(EINVAL, "SPATE_EXCLUSIVE needs SPATE_CREATE");
  }
  return options;
}

Result<Hold<spate_file>> hold(spate_file* file) {
  SPATE_TRY(check_usable(file, "file"));
  return Hold(file);
}

// Permissions were settled by the open, and a later chmod does not take them back.
wire::CallerT opener(const spate_file& file) {
  wire::CallerT caller = file.client->caller;
  caller.checked = true;
  return caller;
}

client::Location location_of(const spate_file& file) {
  const wire::InodeT inode = file.file->inode();
  return {.at = inode.id, .seal = client::first_seal(inode)};
}

Result<> flush(const spate_file& file) {
  return (file.flags & SPATE_WRITE) != 0 ? file.file->flush() : Result<>{};
}

}  // namespace

Result<> check_transfer(const spate_file& file, uint64_t operation, const void* buffer,
                        size_t length, uint64_t offset) {
  if ((file.flags & operation) == 0) {
    return fail(EBADF, "{} is not open for {}", file.path,
                operation == SPATE_READ ? "reading" : "writing");
  }
  constexpr uint64_t max_end = std::numeric_limits<int64_t>::max();
  if (length > max_end || offset > max_end - length) {
    return fail(EINVAL, "{}: {} bytes at offset {} is out of range", file.path, length, offset);
  }
  return length == 0 ? Result<>{} : check_present(buffer, "buffer");
}

}  // namespace spate::capi

using namespace spate;
using namespace spate::capi;

int spate_open(spate_client* client, const char* path, uint32_t flags, uint32_t mode,
               spate_file** file) {
  return guarded([&]() -> Result<> {
    SPATE_TRY(check_present(static_cast<const void*>(file), "file"));
    *file = nullptr;
    auto handle = std::make_unique<spate_file>();
    handle->client = SPATE_TRY(hold(client));
    const client::Location location = SPATE_TRY(locate(path));
    const client::OpenOptions options = SPATE_TRY(open_options(flags, mode));
    handle->path = path;
    handle->flags = flags;
    handle->file = SPATE_TRY(client->library->open(client->caller, location, options));
    *file = handle.release();
    return {};
  });
}

int spate_close(spate_file* file) {
  return guarded([&]() -> Result<> {
    if (file == nullptr) return {};
    SPATE_TRY(check_usable(file, "file"));
    if (const size_t holds = file->holds; holds > 0) {
      return fail(EBUSY, "{} has {} operations that are running or not reaped", file->path, holds);
    }
    const std::unique_ptr<spate_file> owned(file);
    Result<> flushed = flush(*owned);
    // EBUSY would tell the caller that the handle still exists.
    if (!flushed && flushed.error().code == EBUSY) flushed.error().code = EIO;
    return flushed;
  });
}

int64_t spate_pread(spate_file* file, void* buffer, size_t length, uint64_t offset) {
  return guarded([&]() -> Result<int64_t> {
    const Hold held = SPATE_TRY(hold(file));
    SPATE_TRY(check_transfer(*file, SPATE_READ, buffer, length, offset));
    return static_cast<int64_t>(SPATE_TRY(wait_for<size_t>([&](Callback<size_t> done) {
      held->file->read(offset, Buffer::borrow(buffer, length), std::move(done));
    })));
  });
}

int64_t spate_pwrite(spate_file* file, const void* buffer, size_t length, uint64_t offset) {
  return guarded([&]() -> Result<int64_t> {
    const Hold held = SPATE_TRY(hold(file));
    SPATE_TRY(check_transfer(*file, SPATE_WRITE, buffer, length, offset));
    SPATE_TRY(wait_for([&](Callback<> done) {
      held->file->write(offset, Buffer::borrow(const_cast<void*>(buffer), length), std::move(done));
    }));
    return static_cast<int64_t>(length);
  });
}

int spate_fsync(spate_file* file) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(file));
    return flush(*file);
  });
}

int spate_ftruncate(spate_file* file, uint64_t length) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(file));
    SPATE_TRY(check_transfer(*file, SPATE_WRITE, nullptr, 0, length));
    wire::ChangeRequestT changes;
    changes.length = length;
    SPATE_TRY(held->client->library->change(opener(*file), location_of(*file), std::move(changes)));
    return {};
  });
}

int spate_fstat(spate_file* file, spate_attributes* attributes) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(file));
    const wire::InodeT inode =
        SPATE_TRY(held->client->library->stat(opener(*file), location_of(*file), false));
    return fill_attributes(inode, attributes);
  });
}
