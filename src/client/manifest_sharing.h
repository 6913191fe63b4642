// Memory that one user's processes on a host share by name. It is a memfd, so it goes with the last
// of them, however that ends. They find it through links to /proc/PID/fd/N in a private folder.
// Thread-safe.
#pragma once

#include <memory>
#include <string>

#include "base/buffer.h"
#include "base/files.h"

namespace spate::client {

class SharedMemory {
 public:
  static std::string default_folder();

  // Joins the memory of this name and size, or makes it, all zeros and taking no room yet.
  static Result<std::unique_ptr<SharedMemory>> attach(const std::string& folder,
                                                      const std::string& name, size_t size);
  ~SharedMemory();

  // These go through system calls, so a lack of memory is an error and not a SIGBUS.
  Result<> write(uint64_t offset, std::string_view bytes) const;
  bool is_zero_at(uint64_t offset) const;
  // Read-only, and only for what has been written. It may outlive this object.
  const Buffer& bytes() const { return bytes_; }

 private:
  SharedMemory(FileDescriptor folder, FileDescriptor memory)
      : folder_(std::move(folder)), memory_(std::move(memory)) {}

  // Makes the link lead here, unless it exists.
  bool advertise(const std::string& link);
  Result<> map(size_t size);

  FileDescriptor folder_;
  FileDescriptor memory_;
  std::string link_;
  Buffer bytes_;
};

}  // namespace spate::client
