#include "cli/pump.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <future>

namespace spate::cli {
namespace {

constexpr size_t max_reads = 4;
// The pipeline drains after each run of data, so the smallest holes are not worth keeping.
constexpr uint64_t min_run_bytes = 64 * kib;

struct Stretch {
  uint64_t begin = 0;
  uint64_t expected_end = 0;
  uint64_t limit = UINT64_MAX;
};

// Where the region is, or `length` if there is none before that.
Result<uint64_t> find_before(Stream& file, Stream::Region region, uint64_t offset,
                             uint64_t length) {
  if (offset >= length) return length;
  const Result<uint64_t> found = file.find(region, offset);
  if (!found && found.error().code != ENXIO) return fail(found.error());
  return std::min(found.value_or(length), length);
}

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
  Transfer(Pump& pump, Stream& from, Stream& to, Stretch stretch,
           const std::function<void(size_t)>& on_written)
      : pump_(pump),
        from_(from),
        to_(to),
        expected_(stretch.expected_end),
        limit_(stretch.limit),
        on_written_(on_written),
        offset_(stretch.begin) {}

  Result<> run() {
    while (has_more() || !reads_.empty() || !writes_.empty()) {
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
  bool has_more() const { return !ended_ && offset_ < limit_; }

  bool wants_read() const {
    return has_more() && (reads_.empty() || (reads_.size() < max_reads && offset_ <= expected_));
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
    size_t size = std::min(piece_bytes - offset_ % piece_bytes, limit_ - offset_);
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
  const uint64_t limit_;
  const std::function<void(size_t)>& on_written_;
  std::deque<Pending<size_t>> reads_;
  std::deque<Pending<void>> writes_;
  size_t pieces_ = 0;
  uint64_t offset_;
  bool ended_ = false;  // Nothing more is to be read or written.
  Result<> outcome_;
};

Result<> Pump::copy(Stream& from, Stream& to, uint64_t expected_bytes,
                    const std::function<void(size_t)>& on_written) {
  return Transfer(*this, from, to, {.expected_end = expected_bytes}, on_written).run();
}

Result<> Pump::copy_sparse(Stream& from, Stream& to, uint64_t length,
                           const std::function<void(size_t)>& on_written) {
  uint64_t end = 0;
  while (true) {
    const uint64_t begin = SPATE_TRY(find_before(from, Stream::Region::data, end, length));
    if (begin == length) return to.set_length(length);
    end = SPATE_TRY(find_before(from, Stream::Region::hole, begin + min_run_bytes, length));
    SPATE_TRY(from.move_to(begin));
    SPATE_TRY(to.move_to(begin));
    SPATE_TRY(Transfer(*this, from, to, {begin, end, end}, on_written).run());
  }
}

}  // namespace spate::cli
