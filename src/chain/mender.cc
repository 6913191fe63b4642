#include "chain/mender.h"

#include <algorithm>

#include "io/rpc.h"

namespace spate::chain {
namespace {

using Bytes = std::span<std::byte>;

void fill(Bytes block, Bytes start) {
  std::fill(std::ranges::copy(start, block.begin()).out, block.end(), std::byte{});
}

Bytes block_of(const Buffer& bytes, size_t block) {
  const size_t start = std::min(block * block_bytes, bytes.size());
  return bytes.span().subspan(start, std::min<size_t>(block_bytes, bytes.size() - start));
}

class Mending : public std::enable_shared_from_this<Mending> {
 public:
  using Copy = std::pair<wire::ChunkVersion, chunk::ChunkBytes>;

  Mending(chunk::ChunkStore& store, const wire::ChunkKey& key, const wire::ChunkHeaderT& header,
          std::function<std::vector<Peer>()> find_peers, Callback<Mended> done)
      : store_(store),
        key_(key),
        version_(header.version),
        length_(header.length),
        find_peers_(std::move(find_peers)),
        done_(std::move(done)) {}

  void start() {
    store_.read(key_, version_, 0, length_, [self = shared_from_this()](auto own) {
      if (!own) {
        self->own().data = Buffer::allocate_pages(self->length_);
        return self->salvage();
      }
      self->own() = *std::move(own);
      self->check();
    });
  }

 private:
  chunk::ChunkBytes& own() { return result_.bytes; }

  uint32_t checksum_of(size_t block, std::span<const std::byte> bytes) const {
    return block_checksum(checksum_salt(key_), block * block_bytes, bytes);
  }

  // Reads a block at a time. One that the device will not give becomes zeros that fail their
  // checksum.
  void salvage() {
    const size_t block = own().checksums.size();
    if (block == blocks_touched(0, length_)) return check();
    store_.read(key_, version_, block * block_bytes, block_bytes,
                [self = shared_from_this(), block](Result<chunk::ChunkBytes> read) {
                  if (!read && read.error().code == ENOENT) {
                    return self->done_(fail(EAGAIN, "{}", read.error().message));
                  }
                  fill(block_of(self->own().data, block), read ? read->data.span() : Bytes());
                  self->own().checksums.push_back(read ? read->checksums.at(0)
                                                       : ~self->checksum_of(block, {}));
                  self->salvage();
                });
  }

  void check() {
    for (size_t block = 0; block < own().checksums.size(); ++block) {
      if (checksum_of(block, block_of(own().data, block)) != own().checksums[block]) {
        bad_blocks_.push_back(block);
      }
    }
    if (!bad_blocks_.empty()) peers_ = find_peers_();
    ask_next();
  }

  void ask_next() {
    if (bad_blocks_.empty() || next_peer_ == peers_.size()) return finish();
    const Peer& peer = peers_[next_peer_++];
    peer(Buffer::allocate_pages(round_up(length_, block_bytes)),
         [self = shared_from_this()](Result<Copy> copy) {
           if (copy) self->take_from(copy->first, copy->second);
           if (!copy && io::is_transient(copy.error())) self->missed_ = copy.error();
           self->ask_next();
         });
  }

  // Of the very same version, the peer's own checksum will do.
  void take_from(const wire::ChunkVersion& version, const chunk::ChunkBytes& theirs) {
    const bool is_same = version == version_ && theirs.checksums.size() == own().checksums.size();
    std::erase_if(bad_blocks_, [&](size_t block) {
      const Bytes ours = block_of(own().data, block);
      Bytes offered = block_of(theirs.data, block);
      offered = offered.first(std::min(offered.size(), ours.size()));
      const uint32_t checksum = checksum_of(block, offered);
      if (checksum != own().checksums[block] && !(is_same && checksum == theirs.checksums[block])) {
        return false;
      }
      fill(ours, offered);
      own().checksums[block] = checksum;
      result_.changed = true;
      return true;
    });
  }

  void finish() {
    result_.damaged = !bad_blocks_.empty();
    if (result_.damaged && missed_) {
      return done_(fail(EAGAIN, "{} is damaged, and {}", describe(key_), missed_->message));
    }
    done_(std::move(result_));
  }

  chunk::ChunkStore& store_;
  const wire::ChunkKey key_;
  const wire::ChunkVersion version_;
  const uint32_t length_;
  const std::function<std::vector<Peer>()> find_peers_;
  Callback<Mended> done_;
  Mended result_;
  std::vector<size_t> bad_blocks_;
  std::optional<Error> missed_;
  std::vector<Peer> peers_;
  size_t next_peer_ = 0;
};

}  // namespace

void load_mended(chunk::ChunkStore& store, const wire::ChunkKey& key,
                 const wire::ChunkHeaderT& header, std::function<std::vector<Peer>()> find_peers,
                 Callback<Mended> done) {
  if (header.length == 0) return done(Mended{});
  std::make_shared<Mending>(store, key, header, std::move(find_peers), std::move(done))->start();
}

}  // namespace spate::chain
