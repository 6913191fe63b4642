#include "cli/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "base/files.h"
#include "base/random.h"
#include "cli/mount_point.h"
#include "client/options.h"
#include "wire/codec.h"

namespace spate::cli {
namespace {

constexpr std::string_view settings_name = "spate-settings";
constexpr size_t max_settings_bytes = 64 * kib;
constexpr std::string_view lock_extension = ".lock";
constexpr std::string_view mount_extension = ".path";

}  // namespace

void declare_data_flag(Command& command, std::string& into) {
  command.option("--data", as_text(into, "DIR"),
                 "The local cluster's folder (default: ~/.local/share/spate)");
}

std::string meta_name(uint32_t number) {
  return number == 1 ? "meta" : fmt::format("meta-{}", number);
}

bool is_meta_name(std::string_view name) { return name.starts_with(meta_name()); }

std::string node_name(uint32_t number) { return fmt::format("storage-{}", number); }

std::string mount_name(const std::string& mount_point) {
  uint64_t hash = 0;
  for (const char c : mount_point) hash = mix64(hash + static_cast<unsigned char>(c));
  return fmt::format("mount-{:016x}", hash);
}

Result<DataFolder> DataFolder::locate(const std::string& flag) {
  const std::string given = flag.empty() ? SPATE_TRY(client::default_data_folder()) : flag;
  return DataFolder(SPATE_TRY(real_path(given)));
}

std::string DataFolder::home(std::string_view name) const {
  return fmt::format("{}/{}", path_, name);
}

std::string DataFolder::log_file(std::string_view name) const {
  return fmt::format("{}/logs/{}.log", path_, name);
}

std::string DataFolder::lock_file(std::string_view name) const {
  return run_file(name, lock_extension);
}

std::string DataFolder::run_file(std::string_view name, std::string_view extension) const {
  return fmt::format("{}/run/{}{}", path_, name, extension);
}

Result<FileDescriptor> DataFolder::lock() const {
  // The folder itself, so that no file is made before it is known to be ours.
  FileDescriptor folder = SPATE_TRY(open_file(path_, O_RDONLY | O_DIRECTORY));
  while (flock(folder.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return fail_system(errno, "cannot lock " + path_);
  }
  return folder;
}

Result<std::optional<wire::LocalSettingsT>> DataFolder::load_settings() const {
  const std::string file = home(settings_name);
  const Result<std::string> stored = read_small_file(file, max_settings_bytes);
  if (stored) return SPATE_TRY(wire::decode_record<wire::LocalSettingsT>(*stored, file));
  if (stored.error().code != ENOENT) return fail(stored.error());
  // A crash in the very first save leaves its draft behind.
  const std::string draft = fmt::format("{}.new", settings_name);
  if (SPATE_TRY(is_vacant_folder(path_, draft))) return std::nullopt;
  return fail(ENOTEMPTY, "{} is neither empty nor the data folder of a SpateFS cluster", path_);
}

Result<> DataFolder::save_settings(const wire::LocalSettingsT& settings) const {
  // The key is here, and everyone's data.
  if (chmod(path_.c_str(), 0700) != 0) return fail_system(errno, path_);
  SPATE_TRY(replace_file(home(settings_name), wire::encode_record(settings)));
  SPATE_TRY(make_folders(home("run")));
  return make_folders(home("logs"));
}

Result<std::optional<pid_t>> DataFolder::find_process(std::string_view name) const {
  const Result<FileDescriptor> file = open_file(lock_file(name), O_RDONLY);
  if (!file && file.error().code == ENOENT) return std::nullopt;
  if (!file) return fail(file.error());
  struct flock holder{.l_type = F_WRLCK};
  if (fcntl(file->get(), F_GETLK, &holder) != 0) return fail_system(errno, lock_file(name));
  if (holder.l_type == F_UNLCK) return std::nullopt;
  if (holder.l_pid <= 0) {
    return fail(EBUSY, "{} is in use from another container or machine", path_);
  }
  return holder.l_pid;
}

Result<std::vector<std::string>> DataFolder::names_with(std::string_view extension) const {
  const std::string folder = home("run");
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == extension) names.push_back(entry->path().stem());
  }
  if (error && error.value() != ENOENT) return fail_system(error.value(), folder);
  std::ranges::sort(names);
  return names;
}

Result<std::vector<std::string>> DataFolder::running() const {
  const std::vector<std::string> names = SPATE_TRY(names_with(lock_extension));
  std::vector<std::string> alive;
  for (const std::string& name : names) {
    if (SPATE_TRY(find_process(name))) alive.push_back(name);
  }
  return alive;
}

Result<std::vector<std::string>> DataFolder::mount_points() const {
  const std::vector<std::string> names = SPATE_TRY(names_with(mount_extension));
  std::vector<std::string> points;
  points.reserve(names.size());
  for (const std::string& name : names) {
    points.push_back(SPATE_TRY(read_small_file(run_file(name, mount_extension), PATH_MAX)));
  }
  return points;
}

Result<> DataFolder::remember_mount(const std::string& mount_point) const {
  return replace_file(run_file(mount_name(mount_point), mount_extension), mount_point);
}

Result<> DataFolder::forget_mount(const std::string& mount_point) const {
  for (const std::string_view extension : {lock_extension, mount_extension}) {
    const std::string file = run_file(mount_name(mount_point), extension);
    if (unlink(file.c_str()) != 0 && errno != ENOENT) return fail_system(errno, file);
  }
  return {};
}

}  // namespace spate::cli
