#include "cli/local_stop.h"

#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "cli/mount_point.h"
#include "cli/output.h"
#include "fuse/mount.h"

namespace spate::cli {
namespace {

constexpr Duration stop_patience = 30s;

Result<> signal_process(const DataFolder& folder, const std::string& name, int number) {
  const std::optional<pid_t> pid = SPATE_TRY(folder.find_process(name));
  if (!pid || kill(*pid, number) == 0 || errno == ESRCH) return {};
  return fail_system(errno, fmt::format("cannot stop {} (pid {})", name, *pid));
}

// Whether the process ended in time.
Result<bool> await_end(const DataFolder& folder, const std::string& name) {
  const TimePoint deadline = std::chrono::steady_clock::now() + stop_patience;
  const std::optional<pid_t> pid = SPATE_TRY(folder.find_process(name));
  while (SPATE_TRY(folder.find_process(name))) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(5ms);
  }
  if (pid) waitpid(*pid, nullptr, 0);  // In case this process started it.
  return true;
}

Result<> await_end_or_kill(const DataFolder& folder, const std::string& name) {
  if (SPATE_TRY(await_end(folder, name))) return {};
  report(fmt::format("{} did not stop within {} s, so it is killed; see {}", name,
                     to_seconds(stop_patience), folder.log_file(name)));
  SPATE_TRY(signal_process(folder, name, SIGKILL));
  if (SPATE_TRY(await_end(folder, name))) return {};
  return fail(EBUSY, "{} does not end even when killed; is its disk stuck?", name);
}

Result<> stop_mount(const DataFolder& folder, const std::string& mount_point, IfBusy if_busy) {
  const std::string name = mount_name(mount_point);
  SPATE_TRY(signal_process(folder, name, SIGCONT));
  if (SPATE_TRY(folder.find_process(name)) && mounted_cluster(mount_point)) {
    const Result<> unmounted = fuse::unmount(mount_point, /*lazily=*/false);
    if (!unmounted && if_busy == IfBusy::refuse) {
      if (unmounted.error().code != EBUSY) return fail(unmounted.error());
      return fail(EBUSY,
                  "{} is in use, so the cluster is still running; close its files, leave its "
                  "folders, and try again",
                  mount_point);
    }
  }
  // Unmounting does not end it while a bind mount remains. It flushes when signalled, too.
  SPATE_TRY(stop_processes(folder, {name}));
  if (mounted_cluster(mount_point) && is_stale_mount(mount_point)) {
    SPATE_TRY(fuse::unmount(mount_point, /*lazily=*/true));
  }
  return folder.forget_mount(mount_point);
}

}  // namespace

Result<> stop_processes(const DataFolder& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    SPATE_TRY(signal_process(folder, name, SIGTERM));
    SPATE_TRY(signal_process(folder, name, SIGCONT));
  }
  for (const std::string& name : names) SPATE_TRY(await_end_or_kill(folder, name));
  return {};
}

Result<> stop_cluster(const DataFolder& folder, IfBusy if_busy) {
  const std::vector<std::string> mount_points = SPATE_TRY(folder.mount_points());
  for (const std::string& point : mount_points) SPATE_TRY(stop_mount(folder, point, if_busy));
  // The meta servers go before the storage nodes, on which their background jobs call.
  std::vector<std::string> metas = SPATE_TRY(folder.running());
  std::erase_if(metas, std::not_fn(is_meta_name));
  SPATE_TRY(stop_processes(folder, metas));
  return stop_processes(folder, SPATE_TRY(folder.running()));
}

}  // namespace spate::cli
