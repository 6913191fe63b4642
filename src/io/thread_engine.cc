// The disk engine for hosts without io_uring: blocking calls on a pool of threads.
#include <unistd.h>

#include <cerrno>

#include "base/thread_pool.h"
#include "io/disk_engine.h"

namespace spate::io {
namespace {

constexpr size_t max_threads = 32;

int64_t call_kernel(FileOperation& operation) {
  const int descriptor = operation.file->descriptor.get();
  const auto offset = static_cast<off_t>(operation.offset);
  ssize_t outcome = 0;
  switch (operation.kind) {
    case FileOperation::Kind::read:
      outcome = pread(descriptor, operation.into.data(), operation.into.size(), offset);
      break;
    case FileOperation::Kind::write: {
      const std::span<const iovec> vectors = operation.gather();
      outcome = pwritev(descriptor, vectors.data(), static_cast<int>(vectors.size()), offset);
      break;
    }
    case FileOperation::Kind::sync:
      outcome = fdatasync(descriptor);
      break;
  }
  return outcome < 0 ? -errno : outcome;
}

class ThreadEngine final : public DiskEngine {
 public:
  explicit ThreadEngine(Scheduler& scheduler) : scheduler_(scheduler) {}

  void start(FileOperation operation) override {
    threads_.post([this, operation = std::move(operation)]() mutable {
      Callback<> done = std::move(operation.done);
      Result<> result = run_blocking(std::move(operation));
      scheduler_.post([done = std::move(done), result = std::move(result)]() mutable {
        done(std::move(result));
      });
    });
  }

 private:
  Scheduler& scheduler_;
  ThreadPool threads_{"disk-io", max_threads};
};

}  // namespace

Result<> run_blocking(FileOperation operation) {
  std::optional<Result<>> result;
  while (!result) result = operation.advance(call_kernel(operation));
  return *std::move(result);
}

std::unique_ptr<DiskEngine> make_thread_engine(Scheduler& scheduler) {
  return std::make_unique<ThreadEngine>(scheduler);
}

}  // namespace spate::io
