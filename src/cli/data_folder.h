// The data folder of a local cluster: its settings, and its processes' locks and logs.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "cli/command.h"
#include "wire/cluster_records_generated.h"

namespace spate::cli {

// Declares --data. `into` stays empty if it is not given.
void declare_data_flag(Command& command, std::string& into);

// Each process of a cluster has a name, which its files carry.
std::string meta_name(uint32_t number = 1);
bool is_meta_name(std::string_view name);
std::string node_name(uint32_t number);
std::string mount_name(const std::string& mount_point);

class DataFolder {
 public:
  // From the value of --data, or the default if that is empty. The folder need not exist.
  static Result<DataFolder> locate(const std::string& flag);

  // A real path.
  const std::string& path() const { return path_; }
  // Where the process keeps its data.
  std::string home(std::string_view name) const;
  std::string log_file(std::string_view name) const;
  std::string lock_file(std::string_view name) const;

  // Waits until no other `up` or `down` is at work here, and keeps them out while the result lives.
  Result<FileDescriptor> lock() const;

  // Nothing if the folder is missing or empty. ENOTEMPTY if it holds something else.
  Result<std::optional<wire::LocalSettingsT>> load_settings() const;
  // Makes the folder a cluster's, if it was not.
  Result<> save_settings(const wire::LocalSettingsT& settings) const;

  // The process that holds the name's lock. Unlike a stored pid, a lock cannot outlive its process.
  Result<std::optional<pid_t>> find_process(std::string_view name) const;
  // The names of the processes that are alive.
  Result<std::vector<std::string>> running() const;

  // The mount points that `up` has been given since the last `down`.
  Result<std::vector<std::string>> mount_points() const;
  Result<> remember_mount(const std::string& mount_point) const;
  Result<> forget_mount(const std::string& mount_point) const;

 private:
  explicit DataFolder(std::string path) : path_(std::move(path)) {}

  std::string run_file(std::string_view name, std::string_view extension) const;
  Result<std::vector<std::string>> names_with(std::string_view extension) const;

  std::string path_;
};

}  // namespace spate::cli
