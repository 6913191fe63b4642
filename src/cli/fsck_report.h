// What fsck has found, in bounded memory, and how it is printed.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "cli/json.h"
#include "meta/auditor.h"

namespace spate::cli {

struct Finding {
  enum class Kind {
    metadata,
    unreachable,
    disagreement,
    leak,
    damage,
    // The rest are notes: nothing is wrong.
    repaired,
    past_length,
  };

  Kind kind;
  InodeId inode = InodeId::none;
  // Set if it concerns this entry of the directory `inode`.
  std::string name;
  std::string text;
};

// Thread-safe.
class FsckReport {
 public:
  // Findings of one kind about the chunks of one file are shown as one, with a count.
  void add(Finding finding);
  void count_inodes(uint64_t count);
  void count_chunks(uint64_t count);

  Result<> name_files(meta::Auditor& auditor);

  bool is_clean() const;
  JsonObject to_json() const;
  std::string to_text() const;

 private:
  struct Line {
    Finding finding;
    uint64_t count = 0;
    std::string path;
  };
  struct List {
    // By kind, inode and whatever else tells findings apart.
    std::map<std::tuple<Finding::Kind, InodeId, std::string>, Line> lines;
    uint64_t total = 0;
    uint64_t left_out = 0;
  };

  mutable std::mutex mutex_;
  List problems_;
  List notes_;
  uint64_t inodes_ = 0;
  uint64_t chunks_ = 0;
};

}  // namespace spate::cli
