// How many blocks the committed and pending versions of each chain take. The counts are stored in
// the same batches as the records, so that opening a store need not read those.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "chunk/records.h"
#include "wire/cluster.h"

namespace spate::chunk {

class ChainBlocks {
 public:
  // `stored_blocks` is what the bitmaps say. Counts that do not add up to it are from a release
  // that did not keep them, and are made anew from the records.
  Result<> load(kv::IndexView& index, uint64_t stored_blocks);

  void change(ChainId chain, size_t added, size_t dropped);
  bool has_unsaved() const { return !unsaved_.empty(); }
  // Adds to `batch` the counts that have changed since the last call.
  void save(kv::Index::Batch& batch);

  std::vector<wire::ChainUsage> usage() const;

 private:
  Result<> recount(kv::IndexView& index);
  uint64_t total() const;

  std::map<ChainId, uint64_t> counts_;  // None is zero.
  std::set<ChainId> unsaved_;
};

}  // namespace spate::chunk
