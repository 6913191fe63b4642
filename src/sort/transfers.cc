#include "sort/transfers.h"

#include <cerrno>
#include <cstring>

namespace spate::sort {
namespace {

constexpr uint64_t transfer_bytes = 1 * mib;
// However few its bytes, a transfer takes memory here and on a storage node.
constexpr uint64_t min_transfer_cost_bytes = 32 * kib;
// The records are scattered over far more memory than the caches hold.
constexpr size_t prefetch_distance = 16;

uint64_t cost_of(uint64_t size_bytes) { return std::max(size_bytes, min_transfer_cost_bytes); }

}  // namespace

Result<OpenFile> open_file(Job& job, client::Location location, std::string shown,
                           client::OpenOptions options) {
  options.mode = 0666 & ~job.umask;
  auto file = job.client.open(job.caller, std::move(location), options);
  if (!file) return fail_about(shown, file.error());
  return OpenFile{*std::move(file), std::move(shown)};
}

Result<> Transfers::admit(uint64_t size_bytes) {
  SPATE_TRY(team_.check());
  std::unique_lock lock(mutex_);
  completed_.wait(lock, [&] { return busy_bytes_ + cost_of(size_bytes) <= window_bytes_; });
  SPATE_TRY(outcome_);
  busy_bytes_ += cost_of(size_bytes);
  return {};
}

void Transfers::complete(uint64_t size_bytes, std::string_view shown, const Result<>& outcome) {
  const std::lock_guard lock(mutex_);
  if (outcome_ && !outcome) outcome_ = fail_about(shown, outcome.error());
  busy_bytes_ -= cost_of(size_bytes);
  completed_.notify_one();
}

Result<> Transfers::read(const OpenFile& from, uint64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const size_t size = std::min(into.size(), transfer_bytes - offset % transfer_bytes);
    SPATE_TRY(admit(size));
    from.file->read(offset, Buffer::borrow(into.data(), size),
                    [this, size, shown = from.shown](Result<size_t> count) {
                      if (count && *count != size) count = fail(EIO, "it has been cut short");
                      complete(size, shown, count ? Result<>() : fail(count.error()));
                    });
    offset += size;
    into = into.subspan(size);
  }
  return {};
}

Result<> Transfers::write(const OpenFile& to, uint64_t offset, Buffer bytes) {
  const size_t size = bytes.size();
  SPATE_TRY(admit(size));
  to.file->write(offset, std::move(bytes), [this, size, shown = to.shown](const Result<>& stored) {
    complete(size, shown, stored);
  });
  return {};
}

Result<> Transfers::finish() {
  std::unique_lock lock(mutex_);
  completed_.wait(lock, [this] { return busy_bytes_ == 0; });
  return outcome_;
}

Result<> Appender::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (filling_.empty()) filling_ = Buffer::allocate_pages(transfer_bytes);
    const size_t size = std::min(bytes.size(), filling_.size() - filled_bytes_);
    std::memcpy(filling_.data() + filled_bytes_, bytes.data(), size);
    filled_bytes_ += size;
    bytes = bytes.subspan(size);
    if (filled_bytes_ == filling_.size()) SPATE_TRY(send());
  }
  return {};
}

Result<> Appender::add_records(std::span<const std::byte> records, std::span<const Ordinal> order) {
  const auto record_at = [&](size_t i) { return &records[position_of(order[i]) * record_bytes]; };
  for (size_t i = 0; i < order.size(); ++i) {
    const std::byte* later = record_at(std::min(i + prefetch_distance, order.size() - 1));
    __builtin_prefetch(later);
    __builtin_prefetch(later + record_bytes / 2);
    __builtin_prefetch(later + record_bytes - 1);
    if (filled_bytes_ + record_bytes < filling_.size()) {
      std::memcpy(filling_.data() + filled_bytes_, record_at(i), record_bytes);
      filled_bytes_ += record_bytes;
    } else {
      SPATE_TRY(add({record_at(i), record_bytes}));
    }
  }
  return {};
}

Result<> Appender::send() {
  const size_t size = std::exchange(filled_bytes_, 0);
  observer_.on_bytes(size);
  return transfers_.write(to_, std::exchange(offset_, offset_ + size),
                          std::exchange(filling_, {}).slice(0, size));
}

Result<> Appender::finish() {
  if (filled_bytes_ > 0) SPATE_TRY(send());
  return transfers_.finish();
}

}  // namespace spate::sort
