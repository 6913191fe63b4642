// Carries out a truncation or a removal at the head of one chain, as ordinary changes to chunks.
//
// For each file the fence is committed first, so that no write of an older epoch can start any
// more. Whatever such writes have left, or are still making, is then trimmed. Those below the cut
// are waited for, so that no older epoch changes the file once the cut has ended.
#pragma once

#include <functional>

#include "chain/rules.h"

namespace spate::chain {

struct CutPorts {
  // Its callback may run inside the call.
  std::function<void(const wire::ChunkKey&, Trim, Callback<>)> submit;
  // As Replica::unfinished_chunks().
  std::function<std::vector<wire::ChunkKey>(const wire::ChunkKey&, const wire::ChunkKey&)>
      unfinished_chunks;
  chunk::Catalog& catalog;
};

void run_cuts(CutPorts ports, wire::CutRequestT request, Callback<> done);

}  // namespace spate::chain
