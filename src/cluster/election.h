// Decides which meta server of a shared store runs the manager. The holder renews a lease in the
// store, and another takes over once it has watched the lease stand still. Nobody compares clocks:
// they need only agree in rate, within a fifth.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "io/clock.h"
#include "kv/store.h"
#include "wire/cluster_records_generated.h"

namespace spate::cluster {

// Names one server's unbroken time as the manager.
enum class Term : uint64_t { none = 0 };

inline constexpr Duration election_interval = 250ms;
// How long a renewal lets the holder act, and how long the others wait for the next.
inline constexpr Duration manager_lease = 2s;
inline constexpr Duration takeover_after = 2500ms;

class Election {
 public:
  struct Standing {
    // This server's, if it was the holder at the last step.
    Term term{};
    // Otherwise the holder's, if there was one.
    std::string manager_address;
  };

  Election(kv::Store& store, const io::Clock& clock, std::string address);

  // Call these from one thread. A step is one transaction, for every `election_interval`.
  Result<> step();
  // Lets another server take over at once. This one does not try to again for `rest`.
  Result<> resign(Duration rest);

  // These are thread-safe.
  Standing standing() const;
  // Whether it is certain that no other server has taken over.
  bool holds(Term term) const;

 private:
  struct Sighting {
    Term term{};
    uint64_t renewals = 0;

    bool operator==(const Sighting&) const = default;
  };

  // Whether the lease has stood still for long enough.
  bool watch(Sighting sighting);
  void publish(Standing standing, TimePoint holds_until = {});

  kv::Store& store_;
  const io::Clock& clock_;
  const std::string address_;
  // The term that this server has, or will have if it takes over.
  Term own_term_;
  TimePoint rests_until_;
  Sighting last_sighting_;
  TimePoint sighted_at_;
  Duration still_for_{};

  mutable std::mutex mutex_;
  Standing standing_;
  TimePoint holds_until_;
};

// The store as a manager uses it. Once another has taken over, nothing more commits through it, and
// new transactions fail with ESTALE.
class FencedStore final : public kv::Store {
 public:
  FencedStore(kv::Store& store, Term term) : store_(store), term_(term) {}

  Result<std::unique_ptr<kv::Transaction>> begin() override;

 private:
  kv::Store& store_;
  const Term term_;
};

// For a store that has been restored: whoever was the manager is not its manager.
void vacate_manager(kv::Transaction& transaction);

}  // namespace spate::cluster
