// A Disk in memory, with seeded delays, failures on demand, and power cuts that lose or tear what
// was not synced. It aborts if its user breaks the contract.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <set>

#include "base/random.h"
#include "io/clock.h"
#include "io/disk.h"

namespace spate::testing {

class MemoryDisk final : public io::Disk {
 public:
  explicit MemoryDisk(io::Scheduler& scheduler, uint64_t seed = 1)
      : scheduler_(scheduler), random_(seed) {}

  // Each operation takes a random time up to this. A read takes `read_delay` more.
  Duration max_delay = 0s;
  Duration read_delay = 0s;
  uint64_t host_bytes = 1024 * gib;
  bool fail_reads = false;
  bool fail_writes = false;
  bool fail_syncs = false;
  bool fail_reserves = false;

  size_t reads = 0;
  size_t writes = 0;
  size_t syncs = 0;
  // The memory that the last read filled, or the last write began with.
  const std::byte* last_buffer = nullptr;

  void read(uint64_t offset, Buffer into, Callback<> done) override {
    ++reads;
    check_transfer(offset, into);
    last_buffer = into.data();
    // The bytes are taken at the end, so that a block reused too early shows.
    later(read_delay, fail_reads, std::move(done), [this, offset, into] {
      for (size_t at = 0; at < into.size(); at += page_bytes) {
        const auto found = visible_.find(offset + at);
        const Page page = found == visible_.end() ? Page{} : found->second;
        std::memcpy(into.data() + at, page.data(), page_bytes);
      }
    });
  }

  void write(uint64_t offset, std::vector<Buffer> parts, Callback<> done) override {
    ++writes;
    last_buffer = parts.front().data();
    Pages pages;
    for (const Buffer& part : parts) {
      check_transfer(offset, part);
      for (size_t at = 0; at < part.size(); at += page_bytes, offset += page_bytes) {
        std::memcpy(pages[offset].data(), part.data() + at, page_bytes);
      }
    }
    const uint64_t number = next_write_++;
    unsynced_[number] = pages;
    later(0s, fail_writes, std::move(done), [this, number, pages = std::move(pages)] {
      for (const auto& [at, page] : pages) {
        visible_[at] = page;
        flipped_.erase(flipped_.lower_bound(at), flipped_.lower_bound(at + page_bytes));
      }
      finished_.insert(number);
    });
    if (fail_writes) unsynced_.erase(number);
  }

  void sync(Callback<> done) override {
    ++syncs;
    later(0s, fail_syncs, std::move(done), [this, covered = finished_] {
      for (const uint64_t number : covered) {
        if (finished_.erase(number) == 0) continue;
        for (const auto& [at, page] : unsynced_[number]) durable_[at] = page;
        unsynced_.erase(number);
      }
    });
  }

  void reserve(uint64_t offset, uint64_t length, Callback<> done) override {
    later(0s, fail_reserves, std::move(done), [=, this] { set_reserved(offset, length, true); });
  }

  void discard(uint64_t offset, uint64_t length, Callback<> done) override {
    if (offset < size_bytes()) set_reserved(offset, std::min(length, size_bytes() - offset), false);
    later(0s, false, std::move(done), [=, this] {
      for (Pages* pages : {&visible_, &durable_}) {
        pages->erase(pages->lower_bound(offset), pages->lower_bound(offset + length));
      }
    });
  }

  uint64_t size_bytes() const override { return reserved_.size() * page_bytes; }
  uint64_t room_bytes() const override {
    return host_bytes - std::min(host_bytes, reserved_bytes_);
  }
  Result<> check_present(uint64_t offset, uint64_t length) const override {
    if (offset + length > size_bytes()) return fail(EBADMSG, "the memory disk is cut short");
    return {};
  }

  uint64_t reserved_bytes() const { return reserved_bytes_; }

  // Each unsynced write lands whole, not at all, or in some of its sectors. The scheduler must
  // drop the tasks that the disk has posted.
  void cut_power() {
    for (const auto& [number, pages] : std::exchange(unsynced_, {})) {
      const uint64_t chance_in_two = random_.below(3);
      for (const auto& [offset, page] : pages) {
        for (size_t at = 0; at < page_bytes; at += sector_bytes) {
          if (random_.below(2) >= chance_in_two) continue;
          std::memcpy(&durable_[offset][at], &page[at], sector_bytes);
        }
      }
    }
    finished_.clear();
    visible_ = durable_;
  }

  // The process dies, but the machine keeps its power: finished writes stay as they are, synced or
  // not, and the others never happen. The scheduler must drop the tasks that the disk has posted.
  void crash() {
    std::erase_if(unsynced_, [&](const auto& write) { return !finished_.contains(write.first); });
  }

  // Flips a bit of one byte, whose page has been written and synced. A second call undoes that.
  void flip(uint64_t offset) {
    for (Pages* pages : {&visible_, &durable_}) {
      (*pages)[round_down(offset, page_bytes)][offset % page_bytes] ^= std::byte{1};
    }
    if (!flipped_.insert(offset).second) flipped_.erase(offset);
  }
  // False again once the page has been overwritten.
  bool is_flipped(uint64_t offset) const { return flipped_.contains(offset); }

  // Flips a bit of the byte at `offset_in_page` in every page that has been written.
  void rot(size_t offset_in_page) {
    for (Pages* pages : {&visible_, &durable_}) {
      for (auto& [offset, page] : *pages) page[offset_in_page] ^= std::byte{1};
    }
  }

 private:
  static constexpr size_t page_bytes = Buffer::page_bytes;
  static constexpr size_t sector_bytes = 512;
  using Page = std::array<std::byte, page_bytes>;
  using Pages = std::map<uint64_t, Page>;  // By offset.

  void later(Duration delay, bool fails, Callback<> done, Task effect) {
    delay += Duration(random_.below(max_delay.count() + 1));
    scheduler_.post_after(delay,
                          [fails, effect = std::move(effect), done = std::move(done)]() mutable {
                            if (fails) return done(fail(EIO, "the memory disk was told to fail"));
                            effect();
                            done({});
                          });
  }

  void check_transfer(uint64_t offset, const Buffer& buffer) const {
    SPATE_CHECK(!buffer.empty() && offset + buffer.size() <= size_bytes());
    SPATE_CHECK(
        (offset | buffer.size() | reinterpret_cast<uintptr_t>(buffer.data())) % page_bytes == 0);
    for (size_t at = 0; at < buffer.size(); at += page_bytes) {
      SPATE_CHECK(reserved_[(offset + at) / page_bytes] != 0);
    }
  }

  void set_reserved(uint64_t offset, uint64_t length, bool reserved) {
    const size_t end = (offset + length) / page_bytes;
    reserved_.resize(std::max(reserved_.size(), end));
    for (size_t page = offset / page_bytes; page < end; ++page) {
      reserved_bytes_ -= reserved_[page] * page_bytes;
      reserved_[page] = reserved ? 1 : 0;
      reserved_bytes_ += reserved_[page] * page_bytes;
    }
  }

  io::Scheduler& scheduler_;
  Random random_;
  Pages visible_;
  Pages durable_;
  std::map<uint64_t, Pages> unsynced_;  // By the write's number.
  std::set<uint64_t> finished_;
  std::set<uint64_t> flipped_;
  uint64_t next_write_ = 0;
  std::vector<uint8_t> reserved_;  // By page.
  uint64_t reserved_bytes_ = 0;
};

}  // namespace spate::testing
