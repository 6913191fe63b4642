#include "fuse/mount.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "client/context.h"
#include "fuse/lock_operations.h"
#include "fuse/operations.h"
#include "fuse/stop_requests.h"

namespace spate::fuse {
namespace {

// Reads that the kernel has under way.
constexpr unsigned max_background_requests = 128;
constexpr unsigned max_request_bytes = 1 * mib;

void on_init(void* mount, fuse_conn_info* connection) {
  static_cast<Mount*>(mount)->direct_writes_discard_pages = connection->proto_minor >= 39;
  static_cast<Mount*>(mount)->may_inspect_callers = connection->proto_minor >= 32;
  connection->max_write = max_request_bytes;
  connection->max_background = max_background_requests;
  connection->congestion_threshold = max_background_requests;
  // O_TRUNC must wait until the open has checked that the name still means this file. And the
  // kernel is to clear set-id bits itself.
  connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV);
  // Left to itself, the kernel takes attributes with only the first page of most listings.
  connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
  connection->want |= connection->capable & (FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_CACHE_SYMLINKS);
}

void log_for_libfuse(fuse_log_level level, const char* format, va_list arguments) {
  std::array<char, 1024> text{};
  vsnprintf(text.data(), text.size(), format, arguments);
  log::write(level <= FUSE_LOG_WARNING ? log::Level::warning : log::Level::debug,
             trim(text.data()));
}

using SessionPtr = std::unique_ptr<fuse_session, decltype(&fuse_session_destroy)>;

std::string escaped(std::string_view option) {
  std::string text;
  for (const char c : option) {
    if (c == ',' || c == '\\') text += '\\';
    text += c;
  }
  return text;
}

Result<SessionPtr> make_session(Mount& mount, const MountOptions& wanted) {
  fuse_lowlevel_ops operations{.init = on_init};
  add_lookup_operations(operations);
  add_name_operations(operations);
  add_attribute_operations(operations);
  add_extended_attribute_operations(operations);
  add_open_operations(operations);
  add_file_operations(operations);
  add_range_operations(operations);
  add_lock_operations(operations);
  add_directory_operations(operations);

  std::string options = "-onoatime";
  for (const std::string& option : wanted.kernel_options) options += "," + escaped(option);
  options += ",subtype=spate,default_permissions,fsname=" + escaped(wanted.source);
  if (wanted.read_only) options += ",ro";
  if (geteuid() == 0) options += ",allow_other";
  std::string program = "spate";
  std::array words{program.data(), options.data()};
  fuse_args arguments{.argc = words.size(), .argv = words.data()};
  SessionPtr session(fuse_session_new(&arguments, &operations, sizeof operations, &mount),
                     fuse_session_destroy);
  fuse_opt_free_args(&arguments);
  if (!session) return fail(EINVAL, "libfuse refused the mount options {}", options);
  return session;
}

Result<> prepare_mount_point(const std::string& path) {
  // Cached attributes can outlive a dead mount's process, but opening its root always asks.
  Result<FileDescriptor> folder = open_file(path, O_RDONLY | O_DIRECTORY);
  if (!folder && folder.error().code == ENOTCONN) {
    SPATE_TRY(unmount(path, true));
    return prepare_mount_point(path);
  }
  if (!folder) return fail_about("cannot mount", folder.error());
  return {};
}

Result<> run_fusermount(std::string mount_point, bool lazily) {
  std::string program = "fusermount3";
  std::string flags = lazily ? "-uqz" : "-uq";
  std::string separator = "--";
  std::array<char*, 5> words{program.data(), flags.data(), separator.data(), mount_point.data()};
  pid_t child = 0;
  const int code = posix_spawnp(&child, program.c_str(), nullptr, nullptr, words.data(), environ);
  if (code != 0) return fail_system(code, "cannot run fusermount3, from the package fuse3");
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) return fail(EBUSY, "cannot unmount {}: it is in use, or not yours", mount_point);
  return {};
}

}  // namespace

Result<> check_available() {
  const Result<FileDescriptor> device = open_file("/dev/fuse", O_RDWR);
  if (device) return {};
  return fail(device.error().code,
              "FUSE is not available: {}; load the fuse module, or give this container the device "
              "(--device /dev/fuse --cap-add SYS_ADMIN)",
              device.error().message);
}

Result<> unmount(const std::string& mount_point, bool lazily) {
  if (umount2(mount_point.c_str(), UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0) return {};
  if (errno == EPERM) return run_fusermount(mount_point, lazily);
  return fail_system(errno, "cannot unmount " + mount_point);
}

Result<> serve_mount(client::Client& client, const MountOptions& options,
                     const std::function<void()>& on_mounted) {
  SPATE_TRY(check_available());
  const std::string mount_point = std::filesystem::absolute(options.mount_point);
  SPATE_TRY(prepare_mount_point(mount_point));
  fuse_set_log_func(log_for_libfuse);

  Mount mount{.client = client};
  if (const io::ClusterKey& key = client.context().key; key.is_token()) {
    mount.token_uid = SPATE_TRY(key.token()).uid;
  }
  const SessionPtr session = SPATE_TRY(make_session(mount, options));
  mount.session = session.get();
  StopRequests stop_requests;
  if (fuse_session_mount(session.get(), mount_point.c_str()) != 0) {
    return fail(EPERM,
                "cannot mount on {}; without root, that needs the package fuse3 and a folder that "
                "you may write to",
                mount_point);
  }
  on_mounted();

  RequestLoop loop(*session);
  const Result<> served = stop_requests.serve(loop, [&mount] {
    // All these can wait for the kernel, and the kernel for a request.
    end_lock_waits(mount);
    mount.directory_places.stop();
    for (const InodeId inode : mappable_files(mount)) fetch_dirty_pages(mount, inode);
  });
  end_lock_waits(mount);
  mount.directory_places.stop();
  mount.late_replies.wait();
  const Result<> closed = close_files(mount);
  fuse_session_unmount(session.get());
  return served ? closed : served;
}

}  // namespace spate::fuse
