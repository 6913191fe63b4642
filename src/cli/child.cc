#include "cli/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <tuple>

#include "base/text.h"
#include "cli/daemon.h"

namespace spate::cli {
namespace {

struct Pipe {
  FileDescriptor reader;
  FileDescriptor writer;
};

Result<Pipe> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return fail_system(errno, "cannot make a pipe");
  return Pipe{FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> piece{};
  while (true) {
    const ssize_t length = read(descriptor, piece.data(), piece.size());
    if (length > 0) text.append(piece.data(), length);
    if (length == 0 || (length < 0 && errno != EINTR)) return text;
  }
}

// A daemon that inherited one of the caller's pipes would keep its reader waiting for good.
void keep_descriptors_from_children() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    const int descriptor = std::atoi(entry->path().filename().c_str());
    if (descriptor > STDERR_FILENO) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// All that the forked process needs, made beforehand: the parent may have other threads, so
// nothing may allocate between fork and exec.
struct Launch {
  std::vector<char*> words;
  std::vector<char*> environment;
  FileDescriptor input;
  FileDescriptor log;
  FileDescriptor lock;

  // Returns only on failure, with errno set.
  void become_daemon(int ready) const {
    if (setsid() < 0 || chdir("/") != 0) return;
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    if (dup2(input.get(), STDIN_FILENO) < 0 || dup2(log.get(), STDOUT_FILENO) < 0 ||
        dup2(log.get(), STDERR_FILENO) < 0 || fcntl(ready, F_SETFD, 0) != 0) {
      return;
    }
    if (lock.valid()) {
      // A POSIX lock lasts across exec, and the daemon's own children do not inherit it.
      struct flock whole{.l_type = F_WRLCK};
      if (fcntl(lock.get(), F_SETFD, 0) != 0 || fcntl(lock.get(), F_SETLK, &whole) != 0) return;
    }
    execve(words.front(), words.data(), environment.data());
  }
};

std::string last_line(const std::string& path) {
  constexpr off_t tail_bytes = 4096;
  const Result<FileDescriptor> file = open_file(path, O_RDONLY | O_NONBLOCK);
  const off_t size = file ? lseek(file->get(), 0, SEEK_END) : 0;
  if (size <= 0) return {};
  lseek(file->get(), std::max<off_t>(size - tail_bytes, 0), SEEK_SET);
  const std::string tail = read_to_end(file->get());
  std::string_view line = trim(tail);
  line.remove_prefix(line.rfind('\n') + 1);
  constexpr std::string_view prefix = "spate: ";
  return std::string(line.starts_with(prefix) ? line.substr(prefix.size()) : line);
}

}  // namespace

Result<Child> Child::start(const Options& options) {
  // By its real name, which is then what ps and top show.
  std::error_code error;
  const std::string binary = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return fail_system(error.value(), "/proc/self/exe");

  Pipe ready = SPATE_TRY(make_pipe());
  Pipe launched = SPATE_TRY(make_pipe());
  std::vector<std::string> words = options.words;
  words.insert(words.begin(), binary);
  std::vector<std::string> environment = options.environment;  // getenv() takes the first.
  environment.push_back(fmt::format("{}={}", ready_variable, ready.writer.get()));
  for (char** variable = environ; *variable != nullptr; ++variable) {
    environment.emplace_back(*variable);
  }
  Launch launch{.words = pointers_to(words), .environment = pointers_to(environment)};
  launch.input = SPATE_TRY(open_file("/dev/null", O_RDONLY));
  launch.log = SPATE_TRY(open_file(options.log_file, O_WRONLY | O_CREAT | O_APPEND));
  if (!options.lock_file.empty()) {
    launch.lock = SPATE_TRY(open_file(options.lock_file, O_RDWR | O_CREAT));
  }
  keep_descriptors_from_children();
  std::signal(SIGCHLD, SIG_DFL);  // If the caller left it ignored, there would be no exit status.

  const pid_t pid = fork();
  if (pid < 0) return fail_system(errno, "cannot start a process");
  if (pid == 0) {
    launch.become_daemon(ready.writer.get());
    const auto code = static_cast<unsigned char>(errno);
    std::ignore = write(launched.writer.get(), &code, 1);
    _exit(1);
  }

  // This pipe closes at the exec, by when the process holds its lock.
  launched.writer = {};
  const std::string failure = read_to_end(launched.reader.get());
  if (failure.empty()) return Child(pid, std::move(ready.reader), options.log_file);
  waitpid(pid, nullptr, 0);
  return fail_system(static_cast<unsigned char>(failure.front()), "cannot run " + binary);
}

Result<std::optional<std::string>> Child::await_ready(Duration timeout) {
  pollfd readable{.fd = ready_.get(), .events = POLLIN};
  if (poll(&readable, 1, static_cast<int>(timeout / 1ms)) <= 0) return std::nullopt;
  const std::string word = read_to_end(ready_.get());
  int code = 0;
  const bool has_spoken =
      std::from_chars(word.data(), word.data() + word.size(), code).ec == std::errc();
  std::string text = word.substr(word.find(' ') + 1);
  if (has_spoken && code == 0) return text;

  int status = 0;
  waitpid(pid_, &status, 0);
  return fail(has_spoken ? Error{code, std::move(text)} : describe_end(status));
}

Result<> Child::check_alive() {
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) == 0) return {};
  return fail(describe_end(status));
}

Error Child::describe_end(int status) const {
  std::string cause =
      WIFSIGNALED(status)
          ? fmt::format("it was ended by a signal ({})", strsignal(WTERMSIG(status)))
          : fmt::format("it exited with status {}", WEXITSTATUS(status));
  const std::string line = last_line(log_file_);
  if (!line.empty()) cause += "; its log ends: " + line;
  return {ECHILD, cause};
}

}  // namespace spate::cli
