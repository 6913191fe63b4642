// A JournalFile in memory, with seeded delays, failures on demand, and power cuts that lose or tear
// the write under way. It aborts if its user breaks the contract.
#pragma once

#include <array>
#include <cerrno>
#include <cstring>
#include <string>

#include "base/random.h"
#include "io/clock.h"
#include "io/journal_file.h"

namespace spate::testing {

class MemoryJournal final : public io::JournalFile {
 public:
  explicit MemoryJournal(io::Scheduler& scheduler, uint64_t seed = 1, size_t size_bytes = mib)
      : contents(size_bytes, '\0'), scheduler_(scheduler), random_(seed), salt_(mix64(seed) | 1) {}

  // A write takes a random time up to this.
  Duration max_delay = 0s;
  // A write that fails may still land, in whole or in part.
  bool fail_writes = false;

  size_t writes = 0;
  // What is durable. A test may inspect or damage it.
  std::string contents;

  uint64_t size_bytes() const override { return contents.size(); }
  uint64_t salt() const override { return salt_; }
  uint64_t witness() const override { return witness_; }
  void set_witness(uint64_t sequence) override { witness_ = sequence; }

  Result<Buffer> load() override {
    Buffer image = Buffer::allocate_pages(contents.size());
    std::memcpy(image.data(), contents.data(), contents.size());
    return image;
  }

  Result<> blank_page(uint64_t offset) override {
    contents.replace(offset, Buffer::page_bytes, Buffer::page_bytes, '\0');
    return {};
  }

  void write(uint64_t offset, std::vector<Buffer> parts, Callback<> done) override {
    ++writes;
    SPATE_CHECK(under_way_.empty());
    for (const Buffer& part : parts) {
      SPATE_CHECK((offset | part.size() | reinterpret_cast<uintptr_t>(part.data())) %
                      Buffer::page_bytes ==
                  0);
      under_way_ += part.view();
    }
    SPATE_CHECK(offset + under_way_.size() <= size_bytes());
    offset_ = offset;
    scheduler_.post_after(Duration(random_.below(max_delay.count() + 1)),
                          [this, fails = fail_writes, done = std::move(done)]() mutable {
                            if (fails) {
                              crash();
                              return done(fail(EIO, "the memory journal was told to fail"));
                            }
                            contents.replace(offset_, under_way_.size(), under_way_);
                            under_way_.clear();
                            done({});
                          });
  }

  // The write under way lands whole, not at all, or in some of its sectors. The scheduler must drop
  // the journal's tasks.
  void crash() {
    const uint64_t chance_in_sixteen = std::array{0, 8, 15, 16}[random_.below(4)];
    for (size_t at = 0; at < under_way_.size(); at += sector_bytes) {
      if (random_.below(16) >= chance_in_sixteen) continue;
      contents.replace(offset_ + at, sector_bytes, under_way_, at, sector_bytes);
    }
    under_way_.clear();
  }

  // Likewise, and the witness goes back.
  void cut_power() {
    crash();
    witness_ = random_.below(witness_ + 1);
  }

 private:
  static constexpr size_t sector_bytes = 512;

  io::Scheduler& scheduler_;
  Random random_;
  const uint64_t salt_;
  uint64_t witness_ = 0;
  uint64_t offset_ = 0;
  std::string under_way_;
};

}  // namespace spate::testing
