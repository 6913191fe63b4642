// Which seals a client holds on its lease, and when it may answer from their manifests. It does no
// I/O, and is not thread-safe. Times are uptimes. See docs/formats/manifest.md.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "base/result.h"
#include "client/sealed_routes.h"

namespace spate::client {

class SealHolds {
 public:
  static constexpr size_t max_trees = 256;
  static constexpr Duration max_loan = 10s;
  static constexpr Duration route_lifetime = 1s;
  static constexpr Duration idle_lifetime = 5min;

  // `patience` is how long calls wait for an answer of the meta servers before they go there too.
  explicit SealHolds(Duration patience) : patience_(patience) {}

  struct Call {
    const wire::CallerT& caller;
    const Location& location;
    Duration began_at;
    // As Session::paths_changed_at(), when the call began.
    Duration paths_changed_at{};
    // Whether a symlink in the last position is followed.
    bool follow = true;
  };

  // With a seal: answer from its manifest. Otherwise plan again after any reply or at `wait_until`,
  // if there is one; or else ask the meta servers.
  struct Plan {
    SealId seal = SealId::none;
    // As in ManifestQuestion.
    InodeId from = InodeId::none;
    size_t known_bytes = 0;
    std::optional<Duration> wait_until;
  };

  Plan plan(const Call& call, Duration now);
  // Whether no call could have a plan but to ask the servers.
  bool is_idle() const;
  // Whether the seal has been found, and has not been revoked or given up since.
  bool is_held(SealId seal) const;
  // As SealedTrees::lend().
  Duration lend(SealId seal, Duration wanted, Duration now);
  // Stops using the seal, and does not take it up again for `rest`.
  void give_up(SealId seal, Duration rest, Duration now);

  // The servers found an inode with these seals, which are not none, at the location. Says whether
  // to send a FindSeal, which end_find() must then follow. Its reply has no seal if it failed.
  bool begin_find(const wire::CallerT& caller, const Location& location,
                  std::span<const uint64_t> seals, Duration now);
  void end_find(std::span<const uint64_t> seals, const wire::FindSealReplyT& reply, Duration now);

  // Whether to renew the lease ahead of its time. It says so once.
  bool take_wish_to_renew();
  // As in SealHolder.
  std::vector<uint64_t> begin_renewal(Duration now);
  void end_renewal(const Result<wire::LeaseReplyT>& reply, Duration safe_until, Duration now);
  // When a renewal could next leave out a seal that the last one listed.
  std::optional<Duration> next_release() const;

 private:
  struct Hold {
    Duration used_at{};
    Duration safe_until{};
    Duration lent_until{};
    bool is_listed = false;
    // Set once it is out of use: until then it is not taken up again.
    std::optional<Duration> rest_until;
    // The seals of inodes that led to this tree, and so of trees that may lie inside it.
    std::set<uint64_t> found_from;
  };

  // The latest FindSeal for inodes that have a certain first seal.
  struct Find {
    wire::CallerT caller;
    Location location;
    std::vector<uint64_t> seals;
    Duration sent_at{};
    bool is_under_way = false;
    Duration pause{};
    Duration not_before{};
  };

  Hold* in_use(SealId seal);
  Plan plan_without_route(const Call& call, Duration now) const;
  void wish_to_renew(Duration now);

  const Duration patience_;
  std::map<SealId, Hold> holds_;
  std::map<uint64_t, Find> finds_;
  SealedRoutes routes_;

  enum class Wish : uint8_t { none, made, passed_on };
  Wish wish_ = Wish::none;
  // Of the renewal under way.
  std::optional<Duration> renewal_sent_at_;
  bool last_renewal_failed_ = false;
  std::optional<Duration> unanswered_since_;
};

}  // namespace spate::client
