#include "cli/pump.h"

#include <algorithm>
#include <deque>
#include <future>

namespace spate::cli {
namespace {

constexpr size_t max_reads = 4;

template <class T>
struct Pending {
  Buffer buffer;
  std::future<Result<T>> result;

  Callback<T> callback() {
    std::promise<Result<T>> promise;
    result = promise.get_future();
    return [promise = std::move(promise)](Result<T> outcome) mutable {
      promise.set_value(std::move(outcome));
    };
  }

  bool ready() const { return result.wait_for(0s) == std::future_status::ready; }
};

}  // namespace

class Pump::Transfer {
 public:
  Transfer(Pump& pump, Stream& from, Stream& to, uint64_t expected_bytes,
           const std::function<void(size_t)>& on_written)
      : pump_(pump), from_(from), to_(to), expected_(expected_bytes), on_written_(on_written) {}

  Result<> run() {
    while (!ended_ || !reads_.empty() || !writes_.empty()) {
      while (!writes_.empty() && writes_.front().ready()) finish_write();
      while (wants_read() && take_piece()) start_read();
      if (!reads_.empty()) {
        finish_read();
      } else if (!writes_.empty()) {
        finish_write();
      }
    }
    return outcome_;
  }

 private:
  bool wants_read() const {
    return !ended_ && (reads_.empty() || (reads_.size() < max_reads && offset_ <= expected_));
  }

  bool take_piece() {
    if (pieces_ > 0 && !pump_.stock_.try_acquire()) return false;
    ++pieces_;
    return true;
  }

  void return_piece() {
    if (--pieces_ > 0) pump_.stock_.release();
  }

  void start_read() {
    size_t size = piece_bytes - offset_ % piece_bytes;
    // Asking for a little more than is expected finds the end in the same read.
    if (offset_ <= expected_) {
      size = std::min(size, round_up(expected_ - offset_ + 1, Buffer::page_bytes));
    }
    offset_ += size;
    Pending<size_t>& read = reads_.emplace_back(Buffer::allocate_pages(size));
    from_.read(read.buffer, read.callback());
  }

  void finish_read() {
    const Buffer buffer = reads_.front().buffer;
    const Result<size_t> count = reads_.front().result.get();
    reads_.pop_front();
    if (!ended_ && !count) stop(count.error());
    if (ended_) return return_piece();
    ended_ = *count < buffer.size();
    if (*count == 0) return return_piece();
    Pending<void>& write = writes_.emplace_back(buffer.slice(0, *count));
    to_.write(write.buffer, write.callback());
  }

  void finish_write() {
    if (const Result<> written = writes_.front().result.get()) {
      on_written_(writes_.front().buffer.size());
    } else {
      stop(written.error());
    }
    writes_.pop_front();
    return_piece();
  }

  void stop(const Error& error) {
    ended_ = true;
    if (outcome_) outcome_ = fail(error);
  }

  Pump& pump_;
  Stream& from_;
  Stream& to_;
  const uint64_t expected_;
  const std::function<void(size_t)>& on_written_;
  std::deque<Pending<size_t>> reads_;
  std::deque<Pending<void>> writes_;
  size_t pieces_ = 0;
  uint64_t offset_ = 0;
  bool ended_ = false;  // Nothing more is to be read or written.
  Result<> outcome_;
};

Result<> Pump::copy(Stream& from, Stream& to, uint64_t expected_bytes,
                    const std::function<void(size_t)>& on_written) {
  return Transfer(*this, from, to, expected_bytes, on_written).run();
}

}  // namespace spate::cli
