// What can be concluded from looking at the leases again and again: which have expired, and how
// recent every list of open files is. It does no I/O, and compares no clocks but its own.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/units.h"
#include "meta/leases.h"

namespace spate::meta {

class LeaseWatch {
 public:
  // Takes a look at all the leases. Returns the clients whose leases are due for expire_lease().
  std::vector<ClientId> look(const Leases& leases, TimePoint now);

  // Looks are numbered from one.
  uint64_t next_look() const { return looks_ + 1; }
  // Every client has drawn up its stored list of open files since this look; zero if none such.
  uint64_t lists_newer_than() const;

 private:
  struct Watched {
    Lease lease;
    Duration still_for{};
    // The last look that showed each count of confirmations, until two more have come.
    std::map<uint64_t, uint64_t> looks_by_confirmations;
    uint64_t list_newer_than = 0;
  };

  std::map<ClientId, Watched> watched_;
  uint64_t looks_ = 0;
  TimePoint last_look_at_;
};

}  // namespace spate::meta
