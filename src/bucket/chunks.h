// Works on the chunks of a backed file directly, under a grant that no open gives. These block.
#pragma once

#include "client/client.h"
#include "wire/bucket.h"

namespace spate::bucket {

class Chunks {
 public:
  // ESTALE from any call means that the grant's epoch is over.
  static Result<Chunks> of(client::Client& client, const wire::ObjectReplyT& granted);

  uint32_t chunk_bytes() const { return chunk_bytes_; }
  uint64_t count() const { return round_up(length_, chunk_bytes_) / chunk_bytes_; }
  uint32_t length_of(uint64_t index) const {
    return std::min<uint64_t>(chunk_bytes_, length_ - index * chunk_bytes_);
  }

  // Those from `first` up to `end` that the storage nodes do not have whole.
  Result<std::vector<uint64_t>> find_missing(uint64_t first, uint64_t end) const;
  // `bytes` begin with the first of the chunks.
  Result<> write(const std::vector<uint64_t>& indexes, const Buffer& bytes) const;
  Result<> drop(uint64_t first, uint64_t end) const;

 private:
  Chunks(client::Context& context, const wire::ObjectReplyT& granted, std::vector<ChainId> chains);

  wire::ChunkKey key_of(uint64_t index) const;
  // With no bytes for a chunk, it is dropped.
  Result<> change(const std::vector<uint64_t>& indexes,
                  const std::function<Buffer(uint64_t)>& bytes_of) const;

  client::Context& context_;
  std::shared_ptr<const wire::GrantT> grant_;
  uint64_t length_;
  uint32_t chunk_bytes_;
  uint32_t reach_;
  std::vector<ChainId> chains_;
};

}  // namespace spate::bucket
