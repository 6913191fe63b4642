// A file, or the files of a folder in the order of their names, as one sequence of records.
#pragma once

#include <deque>

#include "sort/transfers.h"

namespace spate::sort {

class Input {
 public:
  // Refuses anything but regular files whose lengths are whole records.
  static Result<Input> list(Job& job, const Path& path);

  uint64_t records() const { return records_; }
  bool has_files() const { return !entries_.empty(); }
  InodeId inode() const { return inode_; }
  // Its size, and a mark that changes with any of the files.
  std::string describe() const;
  // ESTALE if it is no longer as it was listed.
  Result<> check_unchanged(Job& job) const;
  // "record 7 of FILE".
  std::string name_record(uint64_t position) const;

  // For one thread. It keeps the last file open.
  class Reader {
   public:
    Reader(Job& job, const Input& input, Transfers& transfers)
        : job_(job), input_(input), transfers_(transfers) {}

    // Begins to read from the start of that record on.
    Result<> read(uint64_t position, std::span<std::byte> into);

   private:
    Job& job_;
    const Input& input_;
    Transfers& transfers_;
    size_t open_index_ = SIZE_MAX;
    OpenFile open_;
  };

 private:
  struct Entry {
    std::string name;  // Empty if the input is one file.
    uint64_t end = 0;  // The position after its last record.
  };

  Result<> add(std::string name, const wire::InodeT& file);
  size_t index_of(uint64_t position) const;
  uint64_t start_of(size_t index) const { return index == 0 ? 0 : entries_[index - 1].end; }
  std::string shown(const std::string& name) const;

  Path path_;
  InodeId inode_ = InodeId::none;
  std::deque<Entry> entries_;
  uint64_t records_ = 0;
  uint64_t mark_ = 0;
};

}  // namespace spate::sort
