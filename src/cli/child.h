// A daemon started from this binary: in its own session, and holding none of the caller's files.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/units.h"

namespace spate::cli {

// Dropping it leaves the process running.
class Child {
 public:
  struct Options {
    // The command and its flags. It runs in the root folder, so paths must be absolute.
    std::vector<std::string> words;
    // Gets its standard output and error.
    std::string log_file;
    // If not empty, the process holds a POSIX write lock on this file for as long as it lives.
    std::string lock_file;
    // NAME=VALUE, each overriding this process's own.
    std::vector<std::string> environment;
  };

  static Result<Child> start(const Options& options);

  // The address that the daemon announces once it is ready, or the error that it failed with, or
  // nothing if it is still starting after `timeout`. Not to be called again after an answer.
  Result<std::optional<std::string>> await_ready(Duration timeout);

  // Fails, with the last line of its log, if the process has ended.
  Result<> check_alive();

 private:
  Child(pid_t pid, FileDescriptor ready, std::string log_file)
      : pid_(pid), ready_(std::move(ready)), log_file_(std::move(log_file)) {}

  Error describe_end(int status) const;

  pid_t pid_;
  FileDescriptor ready_;
  std::string log_file_;
};

}  // namespace spate::cli
