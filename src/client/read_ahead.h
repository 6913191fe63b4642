// Spots sequential readers of one open file, several at once, and fetches ahead of each. A small
// file is fetched whole when its start is read. A block is kept only until it has been read, the
// file changes, or its reader stops. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/file.h"

namespace spate::client {

// The bytes of a read, in order, in memory that the client lends for as long as they are held.
using Pieces = std::vector<Buffer>;

// Reads with no regard for what has been fetched ahead, once the budget has room. Never blocks.
void read_pieces(File& file, uint64_t offset, size_t size, Callback<Pieces> done);

class ReadAhead : public std::enable_shared_from_this<ReadAhead> {
 public:
  explicit ReadAhead(std::shared_ptr<File> file) : file_(std::move(file)) {}

  void read(uint64_t offset, size_t size, Callback<Pieces> done);

 private:
  struct Stream {
    uint64_t next_offset = 0;
    uint64_t run_bytes = 0;
    uint64_t fetched_to = 0;
  };

  struct Block {
    uint64_t offset = 0;
    Buffer memory;
    size_t unread_bytes = 0;
    bool arrived = false;
    bool whole = false;  // It arrived, with all its bytes.
    std::vector<Task> waiting;
  };
  using Blocks = std::vector<std::shared_ptr<Block>>;

  Blocks claim_blocks(uint64_t offset, uint64_t end);
  Stream& follow_stream(uint64_t offset, size_t size);
  void extend_window(Stream& stream, uint64_t file_length, Blocks& added);
  bool add_block(uint64_t offset, uint64_t end, Blocks& added);
  void fetch(const Blocks& blocks);
  void answer_from(Blocks blocks, uint64_t offset, uint64_t end, Callback<Pieces> done);
  void drop_idle_blocks_soon();

  const std::shared_ptr<File> file_;
  std::mutex mutex_;
  uint64_t generation_ = 0;
  std::vector<Stream> streams_;                        // The most recent first.
  std::map<uint64_t, std::shared_ptr<Block>> blocks_;  // By where they end.
  // The blocks that nobody has read from since the last look.
  std::vector<uint64_t> idle_blocks_;
  bool watching_ = false;
};

}  // namespace spate::client
