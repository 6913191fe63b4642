// Many reads or writes at once, within a bound, for one thread. After a failure no more begin.
#pragma once

#include <condition_variable>
#include <mutex>

#include "client/team.h"
#include "sort/job.h"
#include "sort/records.h"

namespace spate::sort {

struct OpenFile {
  std::shared_ptr<client::File> file;
  std::string shown;
};

Result<OpenFile> open_file(Job& job, client::Location location, std::string shown,
                           client::OpenOptions options);

class Transfers {
 public:
  Transfers(client::Team& team, uint64_t window_bytes) : team_(team), window_bytes_(window_bytes) {}
  // Waits for those under way, so declare it after the memory that they use.
  ~Transfers() { std::ignore = finish(); }

  // It is an error if the file ends first.
  Result<> read(const OpenFile& from, uint64_t offset, std::span<std::byte> into);
  Result<> write(const OpenFile& to, uint64_t offset, Buffer bytes);
  Result<> finish();

 private:
  Result<> admit(uint64_t size_bytes);
  void complete(uint64_t size_bytes, std::string_view shown, const Result<>& outcome);

  client::Team& team_;
  const uint64_t window_bytes_;
  std::mutex mutex_;
  std::condition_variable completed_;
  uint64_t busy_bytes_ = 0;
  Result<> outcome_;
};

// Writes one file's bytes in order, a whole chunk at a time.
class Appender {
 public:
  Appender(Transfers& transfers, Observer& observer, const OpenFile& to, uint64_t offset)
      : transfers_(transfers), observer_(observer), to_(to), offset_(offset) {}

  Result<> add(std::span<const std::byte> bytes);
  // Adds the records at the positions in `order`.
  Result<> add_records(std::span<const std::byte> records, std::span<const Ordinal> order);
  // Waits until all is stored.
  Result<> finish();

 private:
  Result<> send();

  Transfers& transfers_;
  Observer& observer_;
  const OpenFile& to_;
  uint64_t offset_;
  Buffer filling_;
  size_t filled_bytes_ = 0;
};

}  // namespace spate::sort
