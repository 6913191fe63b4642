// Blocks of files that cannot change, kept in a local folder, a file each. So the kernel keeps the
// busy ones in idle memory, and any number of processes may share the folder. Nothing is synced:
// every read is verified. Thread-safe. Its calls block.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "base/buffer.h"
#include "base/files.h"
#include "wire/storage.h"

namespace spate::client {

struct BlockName {
  auto operator<=>(const BlockName&) const = default;
  uint64_t digest() const;
  uint32_t size() const { return end - offset; }

  InodeId inode{};
  Epoch epoch{};
  ChunkIndex chunk{};
  // Within the chunk.
  uint32_t offset = 0;
  uint32_t end = 0;
};

class BlockCache {
 public:
  // It uses a private folder of its own within `folder`. The folder remembers its size, which a
  // `size_bytes` of zero leaves as it is.
  static Result<std::unique_ptr<BlockCache>> open(const std::string& folder, ClusterId cluster,
                                                  uint64_t size_bytes);

  // The same for all who share the folder, and from one run to the next.
  uint64_t id() const { return id_; }
  uint64_t size_bytes() const { return size_bytes_; }

  // `offset` is within the block. False for a miss, and EBADMSG for a damaged block, which goes.
  Result<bool> read(const BlockName& name, uint32_t offset, std::span<std::byte> into);
  // Makes room by dropping blocks that have long gone unread.
  Result<> write(const BlockName& name, const Buffer& bytes);

 private:
  static constexpr size_t shards = 256;
  // The file that all processes keep under its lock.
  struct Ledger {
    uint64_t id = 0;
    uint64_t size_bytes = 0;
    uint64_t next_shard = 0;
    std::array<uint64_t, shards> used_bytes{};
  };

  BlockCache(std::string folder, ClusterId cluster, uint64_t size_bytes)
      : folder_(std::move(folder)), cluster_(cluster), size_bytes_(size_bytes) {}

  std::string shard_path(size_t shard) const;
  std::string path_of(const BlockName& name) const;
  ChecksumSalt salt_of(const BlockName& name) const;
  Result<> with_ledger(const std::function<Result<>(Ledger&)>& change);
  Result<> make_room(Ledger& ledger, uint64_t bytes) const;
  // Gives the bytes that stay.
  Result<uint64_t> thin_shard(size_t shard, bool drops) const;

  const std::string folder_;
  const ClusterId cluster_;
  uint64_t size_bytes_;
  uint64_t id_ = 0;
  std::timed_mutex ledger_mutex_;
};

}  // namespace spate::client
