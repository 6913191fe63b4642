// The writes that chunks with many writers have had to forget, as remembered by their head.
//
// A late copy of a request can be accepted only under the version of the chain that it names, so
// by the same head. Memory is therefore enough to keep it from undoing its client's later writes.
#pragma once

#include <list>
#include <map>
#include <tuple>

#include "wire/storage.h"

namespace spate::chain {

class DisplacedWrites {
 public:
  // Past `limit`, the writer that was displaced longest ago goes.
  explicit DisplacedWrites(size_t limit = 65'536) : limit_(limit) {}

  void add(const wire::ChunkKey& key, ChainVersion version, const wire::RequestId& write);
  // Whether this write or a later one of its client was displaced under `version`. Under another,
  // the head may since have lost the versions that held it.
  bool covers(const wire::ChunkKey& key, ChainVersion version, const wire::RequestId& write) const;

 private:
  using Writer = std::tuple<wire::ChunkKey, ChainVersion, ClientId>;
  struct Last {
    uint64_t sequence = 0;
    std::list<Writer>::iterator age;
  };

  size_t limit_;
  std::map<Writer, Last> writes_;
  std::list<Writer> oldest_first_;
};

}  // namespace spate::chain
