// Which member of a cache group keeps each block, by rendezvous hashing: when one comes or goes,
// only its own share moves. Members that share a folder count as one. For one thread.
#pragma once

#include <map>
#include <vector>

#include "wire/peers.h"

namespace spate::client {

class CacheGroup {
 public:
  explicit CacheGroup(const wire::PeerT& self);

  void set_members(const std::vector<std::unique_ptr<wire::PeerT>>& members, TimePoint now);
  // It stays for a moment even if the next lists, which may be older, leave it out.
  void add_member(const wire::PeerT& member, TimePoint now);
  size_t size() const { return members_.size(); }

  // The address of the block's keeper: empty for this client's own folder.
  const std::string& keeper_of(uint64_t block_digest) const;

  // A member that has failed is not asked for a while.
  void note_failure(const std::string& address, TimePoint now);
  bool is_suspect(const std::string& address, TimePoint now) const;

 private:
  struct Member {
    std::string address;
    double weight = 0;
    TimePoint greeted_until;
  };

  const uint64_t own_store_;
  std::map<uint64_t, Member> members_;  // By store.
  std::map<std::string, TimePoint> suspects_;
};

}  // namespace spate::client
