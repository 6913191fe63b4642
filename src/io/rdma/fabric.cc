#include "io/rdma/fabric.h"

#include "base/log.h"
#include "base/random.h"

namespace spate::io::rdma {

Fabric::Fabric(TransportOptions options, Exposures::Limits limits)
    : options_(std::move(options)), exposures_(limits) {
  if (options_.mode == TransportMode::tcp) {
    usable_ = fail(ECANCELED, "its transport is set to tcp");
  } else if (Library::is_inherited()) {
    // Even where RDMA is asked for: a forked worker that is slower is better than one that fails.
    usable_ = fail(Library::load().error());
    log::warning("using TCP instead of RDMA: {}", usable_.error().message);
  } else {
    is_required_ = options_.mode == TransportMode::rdma && !options_.may_fall_back;
    if (options_.has_real_devices()) usable_ = check_for_hardware();
  }
}

Result<> Fabric::check_usable() const {
  const std::lock_guard lock(mutex_);
  return usable_;
}

Result<const std::vector<Device>*> Fabric::devices() {
  std::call_once(opening_, [this] {
    if (!check_usable()) return;
    Result<> opened = open();
    const std::lock_guard lock(mutex_);
    usable_ = std::move(opened);
  });
  is_settled_ = true;
  SPATE_TRY(check_usable());
  return &devices_;
}

Result<const std::vector<Device>*> Fabric::devices_or_warn() {
  const bool was_hopeful = check_usable().has_value();
  auto found = devices();
  if (!found && was_hopeful && !is_required_ && !has_warned_.exchange(true)) {
    log::warning("using TCP instead of RDMA: {}", found.error().message);
  }
  return found;
}

Result<> Fabric::open() {
  devices_ = SPATE_TRY(find_devices(options_));
  return SPATE_TRY(Domain::open(devices_.front()))->check_fit_for_use();
}

Result<> Fabric::register_memory(std::span<std::byte> bytes) {
  if (bytes.empty() || bytes.data() == nullptr ||
      bytes.size() > UINTPTR_MAX - reinterpret_cast<uintptr_t>(bytes.data())) {
    return fail(EINVAL, "memory to register must have an address, and a length that fits it");
  }
  const auto found = devices_or_warn();
  if (!found) return is_required_ ? fail(found.error()) : exposures_.add_region(bytes, true);
  if (options_.has_real_devices() && !SPATE_TRY(Library::load())->keeps_pins_across_fork()) {
    log::warning(
        "registered memory is copied like any other, since on this kernel a fork() would take it "
        "from the device; use Linux 5.12 or later, or set RDMAV_FORK_SAFE=1");
    return exposures_.add_region(bytes, true);
  }
  // Servers get it tile by tile, as calls need them. What would fail then is told now.
  SPATE_TRY(SPATE_TRY(Domain::open((*found)->front()))->add(bytes, Reach::our_device));
  return exposures_.add_region(bytes, false);
}

uint64_t Fabric::next_turn(const std::string& kind) {
  constexpr size_t max_kinds = 65536;
  const std::lock_guard lock(mutex_);
  if (turns_.size() == max_kinds) turns_.clear();
  return turns_.try_emplace(kind, unique_id() / 2).first->second++;
}

}  // namespace spate::io::rdma
