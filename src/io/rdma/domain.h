// A protection domain, and memory registered in it. A key opens memory only to the connections of
// the domain that it was made in, and the device enforces that. Thread-safe.
#pragma once

#include <span>

#include "io/rdma/device.h"
#include "wire/handshake_generated.h"

namespace spate::io::rdma {

// Who may touch registered memory, besides the processor.
enum class Reach { our_device, peers };

// The memory stays pinned, and its key good, until the last copy has gone.
struct Registration {
  std::span<std::byte> bytes;
  std::shared_ptr<fid_mr> region;
  uint64_t remote_address = 0;  // Of the first byte.

  // How a peer names `part`, which lies in `bytes`.
  wire::Window window_on(std::span<const std::byte> part) const;
};

class Domain {
 public:
  static Result<std::shared_ptr<Domain>> open(const Device& device);

  // Both fail with ENOMEM, and say what to do, at the limit on locked memory.
  Result<Registration> add(std::span<std::byte> bytes, Reach reach) const;
  // Fresh zeroed pages, which a forked child does not get.
  Result<Registration> allocate(size_t size, Reach reach) const;

  // That the process may lock enough memory, and that closing a registration ends it.
  Result<> check_fit_for_use() const;

  const Device& device() const { return device_; }
  const std::shared_ptr<fid_domain>& handle() const { return handle_; }

 private:
  Domain(Device device, std::shared_ptr<fid_domain> handle)
      : device_(std::move(device)), handle_(std::move(handle)) {}

  Result<Registration> add(std::span<std::byte> bytes, Reach reach,
                           std::shared_ptr<void> owner) const;

  const Device device_;
  const std::shared_ptr<fid_domain> handle_;
};

}  // namespace spate::io::rdma
