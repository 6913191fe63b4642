#include "chain/mender.h"

#include <algorithm>

#include "io/rpc.h"

namespace spate::chain {
namespace {

std::span<std::byte> block_of(const Buffer& bytes, size_t block) {
  const size_t start = std::min(block * block_bytes, bytes.size());
  return bytes.span().subspan(start, std::min<size_t>(block_bytes, bytes.size() - start));
}

class Mending : public std::enable_shared_from_this<Mending> {
 public:
  using Copy = std::pair<wire::ChunkVersion, chunk::ChunkBytes>;

  Mending(const wire::ChunkKey& key, const wire::ChunkHeaderT& header, Callback<Mended> done)
      : key_(key), version_(header.version), length_(header.length), done_(std::move(done)) {}

  void start(Result<chunk::ChunkBytes> own, const std::function<std::vector<Peer>()>& find_peers) {
    if (own) {
      adopt(*std::move(own));
    } else {
      unreadable_ = own.error();
    }
    if (!is_whole()) peers_ = find_peers();
    ask_next();
  }

 private:
  bool is_whole() const { return !unreadable_ && bad_blocks_.empty(); }

  bool is_right(size_t block, std::span<const std::byte> bytes) const {
    return block_checksum(checksum_salt(key_), block * block_bytes, bytes) ==
           result_.bytes.checksums[block];
  }

  void adopt(chunk::ChunkBytes bytes) {
    result_.bytes = std::move(bytes);
    for (size_t block = 0; block < result_.bytes.checksums.size(); ++block) {
      if (!is_right(block, block_of(result_.bytes.data, block))) bad_blocks_.push_back(block);
    }
  }

  void ask_next() {
    if (is_whole() || next_peer_ == peers_.size()) return finish();
    const Peer& peer = peers_[next_peer_++];
    peer(Buffer::allocate_pages(round_up(length_, block_bytes)),
         [self = shared_from_this()](Result<Copy> copy) {
           if (copy) self->take_from(*std::move(copy));
           if (!copy && io::is_transient(copy.error())) self->missed_ = copy.error();
           self->ask_next();
         });
  }

  void take_from(Copy copy) {
    auto& [version, theirs] = copy;
    if (unreadable_) {
      // Without our own checksums, only the very same version will do.
      if (version != version_ || theirs.data.size() != length_ ||
          theirs.checksums.size() != blocks_touched(0, length_)) {
        return;
      }
      unreadable_.reset();
      result_.changed = true;
      return adopt(std::move(theirs));
    }
    std::erase_if(bad_blocks_, [&, &data = theirs.data](size_t block) {
      const std::span<std::byte> ours = block_of(result_.bytes.data, block);
      std::span<std::byte> offered = block_of(data, block);
      offered = offered.first(std::min(offered.size(), ours.size()));
      if (!is_right(block, offered)) return false;
      std::fill(std::ranges::copy(offered, ours.begin()).out, ours.end(), std::byte{});
      result_.changed = true;
      return true;
    });
  }

  void finish() {
    if (!is_whole() && missed_) {
      return done_(fail(EAGAIN, "{} is damaged, and {}", describe(key_), missed_->message));
    }
    if (unreadable_) return done_(fail(*unreadable_));
    result_.damaged = !bad_blocks_.empty();
    done_(std::move(result_));
  }

  const wire::ChunkKey key_;
  const wire::ChunkVersion version_;
  const uint32_t length_;
  Callback<Mended> done_;
  Mended result_;
  std::vector<size_t> bad_blocks_;
  std::optional<Error> unreadable_;
  std::optional<Error> missed_;
  std::vector<Peer> peers_;
  size_t next_peer_ = 0;
};

}  // namespace

void load_mended(chunk::ChunkStore& store, const wire::ChunkKey& key,
                 const wire::ChunkHeaderT& header, std::function<std::vector<Peer>()> find_peers,
                 Callback<Mended> done) {
  if (header.length == 0) return done(Mended{});
  store.read(key, header.version, 0, header.length,
             [mending = std::make_shared<Mending>(key, header, std::move(done)),
              find_peers = std::move(find_peers)](Result<chunk::ChunkBytes> own) {
               mending->start(std::move(own), find_peers);
             });
}

}  // namespace spate::chain
