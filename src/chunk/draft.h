// Works out a mutation's new version: which blocks it shares with the old one, and what has to be
// read, merged and written for the rest. It does no I/O itself.
#pragma once

#include <memory>
#include <vector>

#include "chunk/chunk_store.h"
#include "chunk/records.h"

namespace spate::chunk {

// To use: carry out old_blocks(), call merge(), allocate new_block_count() blocks, call place()
// and carry out its writes. record() is then the new version.
class Draft {
 public:
  struct Read {
    uint64_t disk_offset;
    Buffer into;
  };
  struct Write {
    uint64_t disk_offset;
    std::vector<Buffer> parts;
  };

  // EINVAL unless the mutation makes sense on `base`, which is null for a new chunk.
  static Result<> check(const Mutation& mutation, const Record* base);
  // Requires that check() has passed.
  Draft(Mutation mutation, const Record* base);

  bool has_data() const { return !mutation_.data.empty(); }
  // Whether this is a whole state that takes no more space than the version before it.
  bool replaces_no_fewer_blocks() const;
  std::vector<Read> old_blocks() const;
  // EBADMSG if an old block is damaged.
  Result<> merge();
  size_t new_block_count() const;
  std::vector<Write> place(const Blocks& new_blocks);
  std::shared_ptr<const Record> record() const { return record_; }

 private:
  // Whole blocks to be written, from `position` in the chunk on.
  struct Piece {
    uint32_t position;
    Buffer bytes;
    // Set for a single block that the data does not fill, or that loses some of its bytes.
    bool partial = false;
    // Where the bytes that a partial block keeps are, if it keeps any.
    uint64_t old_block = hole;
    uint32_t old_checksum = 0;
  };

  uint32_t data_end() const;
  std::vector<bool> free_punched_blocks();
  void add_edge_blocks();
  void add_whole_blocks(uint32_t first, uint32_t end);
  void add_partial_block(uint32_t position);

  Mutation mutation_;
  std::shared_ptr<Record> record_ = std::make_shared<Record>();
  uint32_t base_length_ = 0;
  size_t base_block_count_ = 0;
  Blocks blocks_;
  std::vector<Piece> pieces_;
};

}  // namespace spate::chunk
