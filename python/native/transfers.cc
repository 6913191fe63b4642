#include "transfers.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "base/units.h"

namespace spate::python {
namespace {

constexpr size_t max_slice_bytes = 16 * mib;
constexpr size_t window_bytes = 256 * mib;
// What even the smallest slice counts for, which bounds their number.
constexpr size_t min_charge_bytes = 32 * kib;

// The slices in flight. It is shared with their callbacks.
class Window {
 public:
  bool try_add(size_t size) {
    const std::lock_guard lock(mutex_);
    if (charged_bytes_ + charge(size) > window_bytes) return false;
    charged_bytes_ += charge(size);
    return true;
  }

  // `record` notes the slice's outcome, under the lock, and returns any that should end the batch.
  template <class Record>
  void remove(size_t size, Record record) {
    const std::lock_guard lock(mutex_);
    if (Result<> verdict = record(); !verdict && outcome_) outcome_ = std::move(verdict);
    charged_bytes_ -= charge(size);
    if (charged_bytes_ <= awaited_bytes_) drained_.notify_one();
  }

  Result<> wait_until_at_most(size_t bytes) {
    std::unique_lock lock(mutex_);
    awaited_bytes_ = bytes;
    drained_.wait(lock, [&] { return charged_bytes_ <= bytes; });
    return outcome_;
  }

  // Waits for room for many, so that they travel together. Fails if no more should be started.
  Result<> add_after_waiting(size_t size, const Abandoned& abandoned) {
    SPATE_TRY(wait_until_at_most(window_bytes / 2));
    if (abandoned) return fail(ECANCELED, "the call was interrupted");
    SPATE_CHECK(try_add(size));
    return {};
  }

 private:
  static size_t charge(size_t size) { return std::max(size, min_charge_bytes); }

  std::mutex mutex_;
  std::condition_variable drained_;
  size_t charged_bytes_ = 0;
  size_t awaited_bytes_ = 0;
  Result<> outcome_;
};

// Slices end on round offsets of the file, so that they split as few chunks as can be.
Buffer slice_at(const Transfer& transfer, size_t start) {
  const size_t to_boundary = max_slice_bytes - (transfer.offset + start) % max_slice_bytes;
  return transfer.bytes.slice(start, std::min(to_boundary, transfer.bytes.size() - start));
}

// A read ends at its first short slice.
Result<> record_slice(Result<size_t>& total, size_t start, size_t size,
                      const Result<size_t>& count) {
  if (!count) {
    total = count;
    if (count.error().code == EIO) return fail(count.error());
  } else if (total && *count < size) {
    total = std::min(*total, start + *count);
  }
  return {};
}

}  // namespace

std::vector<Result<size_t>> read_all(client::Client& client, const std::vector<Transfer>& reads,
                                     const Abandoned& abandoned) {
  std::vector<Result<size_t>> counts(reads.size());
  const auto window = std::make_shared<Window>();
  std::vector<client::FileRead> batch;
  for (size_t index = 0; index < reads.size(); ++index) {
    const Transfer& read = reads[index];
    counts[index] = read.bytes.size();
    for (size_t start = 0; start < read.bytes.size();) {
      Buffer slice = slice_at(read, start);
      const size_t size = slice.size();
      if (!window->try_add(size)) {
        client.read_many(std::exchange(batch, {}));
        if (const Result<> added = window->add_after_waiting(size, abandoned); !added) {
          std::ignore = window->wait_until_at_most(0);
          std::ranges::fill(std::span(counts).subspan(index), fail(added.error()));
          return counts;
        }
      }
      batch.push_back({read.file.get(), read.offset + start, std::move(slice),
                       [window, &total = counts[index], start, size](Result<size_t> count) {
                         window->remove(size,
                                        [&] { return record_slice(total, start, size, count); });
                       }});
      start += size;
    }
  }
  client.read_many(std::move(batch));
  std::ignore = window->wait_until_at_most(0);
  return counts;
}

Result<> write_all(const std::vector<Transfer>& writes, const Abandoned& abandoned) {
  for (const Transfer& write : writes) {
    SPATE_TRY(write.file->check_write(write.offset, write.bytes.size()));
  }
  const auto window = std::make_shared<Window>();
  for (const Transfer& write : writes) {
    for (size_t start = 0; start < write.bytes.size();) {
      Buffer slice = slice_at(write, start);
      const size_t size = slice.size();
      if (!window->try_add(size)) {
        if (Result<> added = window->add_after_waiting(size, abandoned); !added) {
          std::ignore = window->wait_until_at_most(0);
          return added;
        }
      }
      write.file->write(write.offset + start, std::move(slice), [window, size](Result<> written) {
        window->remove(size, [&] { return written; });
      });
      start += size;
    }
  }
  return window->wait_until_at_most(0);
}

}  // namespace spate::python
