// Makes exported files backed, once the leases show that no client has had them open since they
// were marked. An open to write takes the mark off. So no writer can have bytes that only the
// storage nodes know of. It has no thread: call step() from one at a time.
#pragma once

#include <map>

#include "io/clock.h"
#include "meta/lease_watch.h"

namespace spate::meta {

class Releaser {
 public:
  Releaser(kv::Store& store, const io::Clock& clock);

  Result<> step();

 private:
  struct Sighting {
    std::string mark;
    uint64_t look = 0;
    bool is_open = false;
  };

  Result<> sight_marks();
  Result<> settle(kv::Transaction& transaction, InodeId id, const Sighting& sighting) const;

  kv::Store& store_;
  const io::Clock& clock_;
  LeaseWatch watch_;
  Sweep marks_;
  std::map<InodeId, Sighting> sighted_;
};

}  // namespace spate::meta
