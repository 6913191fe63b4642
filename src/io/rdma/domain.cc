#include "io/rdma/domain.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/buffer.h"
#include "base/random.h"
#include "base/text.h"

namespace spate::io::rdma {
namespace {

constexpr size_t min_lockable_bytes = 256 * mib;

rlim_t lockable_bytes() {
  rlimit limit{};
  SPATE_CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  return limit.rlim_cur;
}

std::string describe_lock_limit() {
  return fmt::format(
      "the limit on locked memory (memlock) is {}; lift it with 'ulimit -l unlimited', "
      "LimitMEMLOCK=infinity in the service, or --ulimit memlock=-1 for a container",
      format_size(lockable_bytes()));
}

}  // namespace

wire::Window Registration::window_on(std::span<const std::byte> part) const {
  return {remote_address + (part.data() - bytes.data()), fi_mr_key(region.get()), part.size()};
}

Result<std::shared_ptr<Domain>> Domain::open(const Device& device) {
  fid_domain* domain = nullptr;
  SPATE_TRY(check(fi_domain(device.fabric.get(), device.info.get(), &domain, nullptr),
                  "open the RDMA device " + device.name));
  return std::shared_ptr<Domain>(new Domain(device, own(domain, device.fabric)));
}

Result<Registration> Domain::add(std::span<std::byte> bytes, Reach reach) const {
  return add(bytes, reach, nullptr);
}

Result<Registration> Domain::add(std::span<std::byte> bytes, Reach reach,
                                 std::shared_ptr<void> owner) const {
  const uint64_t access = reach == Reach::peers ? FI_REMOTE_READ | FI_REMOTE_WRITE
                                                : FI_SEND | FI_RECV | FI_READ | FI_WRITE;
  fid_mr* region = nullptr;
  // Most providers choose the key themselves.
  const int status = fi_mr_reg(handle_.get(), bytes.data(), bytes.size(), access, 0, unique_id(), 0,
                               &region, nullptr);
  if (status != 0) {
    const std::string action =
        fmt::format("register {} with {}", format_size(bytes.size()), device_.name);
    if ((status == -FI_ENOMEM || status == -EPERM) && lockable_bytes() != RLIM_INFINITY) {
      return fail(ENOMEM, "cannot {}: {}", action, describe_lock_limit());
    }
    return fail(status == -EFAULT ? EFAULT : ENOMEM, "{}", check(status, action).error().message);
  }
  const bool by_address = (device_.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  return Registration{bytes, own(region, handle_, std::move(owner)),
                      by_address ? reinterpret_cast<uintptr_t>(bytes.data()) : 0};
}

Result<Registration> Domain::allocate(size_t size, Reach reach) const {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return fail_system(errno, "cannot map memory for RDMA");
  std::shared_ptr<void> owner(pages, [size](void* unused) { munmap(unused, size); });
  if (madvise(pages, size, MADV_DONTFORK) != 0) return fail_system(errno, "madvise");
  return add({static_cast<std::byte*>(pages), size}, reach, std::move(owner));
}

Result<> Domain::check_fit_for_use() const {
  // The limit does not bind root, nor a provider that pins nothing, so it is put to the test.
  const rlim_t limit = lockable_bytes();
  if (limit < min_lockable_bytes && !allocate(limit + Buffer::page_bytes, Reach::our_device)) {
    return fail(ENOMEM, "RDMA needs to lock {} of memory or more, but {}",
                format_size(min_lockable_bytes), describe_lock_limit());
  }
  const Registration first = SPATE_TRY(allocate(Buffer::page_bytes, Reach::our_device));
  Registration second = SPATE_TRY(add(first.bytes, Reach::our_device));
  if (first.region != second.region) return {};
  return fail(ENOTSUP,
              "libfabric caches its registrations in this process, which would leave memory open "
              "to peers; set FI_MR_CACHE_MAX_COUNT=0");
}

}  // namespace spate::io::rdma
