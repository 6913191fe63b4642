#include "chain/cut.h"

#include <deque>

namespace spate::chain {
namespace {

constexpr size_t max_trims_under_way = 256;
constexpr size_t keys_per_listing = 256;

class CutRun : public std::enable_shared_from_this<CutRun> {
 public:
  CutRun(CutPorts ports, wire::CutRequestT request, Callback<> done)
      : ports_(std::move(ports)), request_(std::move(request)), done_(std::move(done)) {}

  void advance() {
    if (std::exchange(advancing_, true)) return;
    while (outcome_ && under_way_ < max_trims_under_way && take_step()) {
    }
    advancing_ = false;
    if (under_way_ == 0) done_(std::move(outcome_));
  }

 private:
  // A file whose fence is up: the keys found so far, and where the listing goes on.
  struct Fenced {
    wire::Cut cut;
    std::vector<wire::ChunkKey> keys;
    std::optional<wire::ChunkKey> unlisted;
  };

  bool take_step() {
    if (fenced_.empty()) {
      if (next_cut_ == request_.cuts.size()) return false;
      const wire::Cut& cut = request_.cuts[next_cut_++];
      trim({cut.inode(), request_.chain, ChunkIndex::fence}, cut);
    } else if (Fenced& file = fenced_.front(); !file.keys.empty()) {
      const wire::ChunkKey key = file.keys.back();
      file.keys.pop_back();
      trim(key, file.cut);
    } else if (file.unlisted) {
      outcome_ = list_more(file);
    } else {
      fenced_.pop_front();
    }
    return true;
  }

  wire::ChunkKey last_chunk(const wire::Cut& cut) const {
    return {cut.inode(), request_.chain, ChunkIndex{raw(ChunkIndex::fence) - 1}};
  }

  Result<> list_more(Fenced& file) const {
    file.keys =
        SPATE_TRY(ports_.catalog.list(*file.unlisted, last_chunk(file.cut), keys_per_listing));
    file.unlisted.reset();
    if (file.keys.size() == keys_per_listing) file.unlisted = wire::key_after(file.keys.back());
    return {};
  }

  void trim(const wire::ChunkKey& key, const wire::Cut& cut) {
    ++under_way_;
    uint32_t length = key.index() == cut.index() ? cut.offset() : 0;
    if (key.index() < cut.index()) length = UINT32_MAX;  // It only finishes what is under way.
    ports_.submit(key, {request_.chain_version, cut.epoch(), cut.expires_s(), length},
                  [self = shared_from_this(), key, cut](Result<> result) {
                    self->on_trimmed(key, cut, std::move(result));
                  });
  }

  void on_trimmed(const wire::ChunkKey& key, const wire::Cut& cut, Result<> result) {
    --under_way_;
    if (!result) {
      outcome_ = std::move(result);
    } else if (key.index() == ChunkIndex::fence) {
      const wire::ChunkKey first(cut.inode(), request_.chain, ChunkIndex{0});
      fenced_.push_back({cut, ports_.unfinished_chunks(first, last_chunk(cut)),
                         wire::ChunkKey(cut.inode(), request_.chain, cut.index())});
    }
    advance();
  }

  CutPorts ports_;
  wire::CutRequestT request_;
  Callback<> done_;
  Result<> outcome_;
  size_t next_cut_ = 0;
  std::deque<Fenced> fenced_;
  size_t under_way_ = 0;
  bool advancing_ = false;
};

}  // namespace

void run_cuts(CutPorts ports, wire::CutRequestT request, Callback<> done) {
  std::make_shared<CutRun>(std::move(ports), std::move(request), std::move(done))->advance();
}

}  // namespace spate::chain
