// What stands behind the handles that several parts of the C API share.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "capi/boundary.h"
#include "client/client.h"
#include "spate/spate.h"

namespace spate::capi {

// Counts one dependant of a handle for as long as it lives. A handle with any cannot be freed.
template <class Handle>
class Hold {
 public:
  Hold() = default;
  explicit Hold(Handle* handle) : handle_(handle) { ++handle_->holds; }
  Hold(Hold&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Hold& operator=(Hold&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Hold() {
    if (handle_ != nullptr) --handle_->holds;
  }

  Handle* get() const { return handle_; }
  Handle* operator->() const { return handle_; }

 private:
  Handle* handle_ = nullptr;
};

}  // namespace spate::capi

struct spate_client {
  std::unique_ptr<spate::client::Client> library;
  spate::wire::CallerT caller;
  pid_t process = 0;
  std::atomic<size_t> holds = 0;
};

struct spate_file {
  spate::capi::Hold<spate_client> client;  // First, so that it outlasts `file`.
  std::shared_ptr<spate::client::File> file;
  std::string path;    // As opened, for messages.
  uint32_t flags = 0;  // Of spate_open().
  std::atomic<size_t> holds = 0;
};

namespace spate::capi {

// Refuses a null client, and one whose threads stayed behind in a parent process.
Result<> check_usable(const spate_client* client);

// The same for a handle that belongs to a client.
template <class Handle>
Result<> check_usable(const Handle* handle, std::string_view name) {
  SPATE_TRY(check_present(handle, name));
  return check_usable(handle->client.get());
}

Result<Hold<spate_client>> hold(spate_client* client);

Result<client::Location> locate(const char* path);

// Whether `file` allows `operation`, SPATE_READ or SPATE_WRITE, on this range and memory.
Result<> check_transfer(const spate_file& file, uint64_t operation, const void* buffer,
                        size_t length, uint64_t offset);

Result<> fill_attributes(const wire::InodeT& inode, spate_attributes* attributes);

}  // namespace spate::capi
