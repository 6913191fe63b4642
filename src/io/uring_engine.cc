// The disk engine on io_uring. What one turn of the loop starts goes down in one system call.
#include <liburing.h>

#include <cerrno>
#include <deque>

#include "io/disk_engine.h"

namespace spate::io {
namespace {

// The completion queue is twice as long, so it cannot overflow.
constexpr unsigned depth = 256;

class UringEngine final : public DiskEngine {
 public:
  explicit UringEngine(EventLoop& loop) : loop_(loop) {
    for (FileOperation& slot : slots_) free_slots_.push_back(&slot);
  }

  ~UringEngine() override {
    if (!has_ring_) return;
    // Closing the ring would not stop the device from writing into buffers that we then free.
    size_t in_kernel = depth - free_slots_.size() - io_uring_sq_ready(&ring_);
    while (in_kernel > 0) {
      io_uring_cqe* completion = nullptr;
      if (io_uring_wait_cqe(&ring_, &completion) != 0) continue;
      io_uring_cqe_seen(&ring_, completion);
      --in_kernel;
    }
    io_uring_queue_exit(&ring_);
  }

  Result<> set_up() {
    // From Linux 5.19 on, a completion need not interrupt a loop that is busy anyway.
    int made = io_uring_queue_init(depth, &ring_, IORING_SETUP_COOP_TASKRUN);
    if (made == -EINVAL) made = io_uring_queue_init(depth, &ring_, 0);
    if (made < 0) return fail_system(-made, "io_uring_setup");
    has_ring_ = true;
    // This feature came with Linux 5.6, as did plain reads and IOSQE_ASYNC.
    if ((ring_.features & IORING_FEAT_RW_CUR_POS) == 0) {
      return fail(ENOSYS, "io_uring needs Linux 5.6 or later");
    }
    // A sandbox may allow the ring and forbid its use.
    if (const int error = io_uring_get_events(&ring_); error < 0) {
      return fail_system(-error, "io_uring_enter");
    }
    return loop_.watch(ring_.ring_fd, [this] { reap(); });
  }

  void start(FileOperation operation) override {
    if (free_slots_.empty()) return overflow_.push_back(std::move(operation));
    FileOperation& slot = *free_slots_.back();
    free_slots_.pop_back();
    slot = std::move(operation);
    prepare(slot, 0);
  }

 private:
  void prepare(FileOperation& operation, unsigned flags) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    SPATE_CHECK(entry != nullptr);
    const int descriptor = operation.file->descriptor.get();
    switch (operation.kind) {
      case FileOperation::Kind::read:
        io_uring_prep_read(entry, descriptor, operation.into.data(),
                           static_cast<unsigned>(operation.into.size()), operation.offset);
        break;
      case FileOperation::Kind::write: {
        const std::span<const iovec> vectors = operation.gather();
        io_uring_prep_writev(entry, descriptor, vectors.data(),
                             static_cast<unsigned>(vectors.size()), operation.offset);
        break;
      }
      case FileOperation::Kind::sync:
        io_uring_prep_fsync(entry, descriptor, IORING_FSYNC_DATASYNC);
        break;
    }
    io_uring_sqe_set_flags(entry, flags);
    io_uring_sqe_set_data(entry, &operation);
    if (!std::exchange(submit_posted_, true)) loop_.post([this] { submit(); });
  }

  void submit() {
    io_uring_submit(&ring_);
    // A kernel short of memory leaves entries in the ring, and takes them on a later call.
    submit_posted_ = io_uring_sq_ready(&ring_) > 0;
    if (submit_posted_) loop_.post_after(1ms, [this] { submit(); });
    reap();
  }

  void reap() {
    io_uring_cqe* completion = nullptr;
    while (io_uring_peek_cqe(&ring_, &completion) == 0) {
      auto& operation = *static_cast<FileOperation*>(io_uring_cqe_get_data(completion));
      const int outcome = completion->res;
      io_uring_cqe_seen(&ring_, completion);
      if (std::optional<Result<>> result = operation.advance(outcome)) {
        finish(operation, *std::move(result));
      } else {
        // A kernel worker may block, so it will not meet EAGAIN again.
        prepare(operation, IOSQE_ASYNC);
      }
    }
  }

  void finish(FileOperation& slot, Result<> result) {
    Callback<> done = std::move(slot.done);
    if (overflow_.empty()) {
      slot = {};
      free_slots_.push_back(&slot);
    } else {
      slot = std::move(overflow_.front());
      overflow_.pop_front();
      prepare(slot, 0);
    }
    done(std::move(result));
  }

  EventLoop& loop_;
  io_uring ring_{};
  bool has_ring_ = false;
  bool submit_posted_ = false;
  std::vector<FileOperation> slots_{depth};
  std::vector<FileOperation*> free_slots_;
  std::deque<FileOperation> overflow_;
};

}  // namespace

Result<std::unique_ptr<DiskEngine>> make_uring_engine(EventLoop& loop) {
  auto engine = std::make_unique<UringEngine>(loop);
  SPATE_TRY(engine->set_up());
  return engine;
}

}  // namespace spate::io
