// What meta servers sign for one token, and they or storage nodes later check. It is of no use with
// any other token, and so it lapses with its own.
#pragma once

#include "io/cluster_key.h"
#include "wire/common_generated.h"

namespace spate::server {

class Capabilities {
 public:
  // `key` must outlive this.
  Capabilities(const io::ClusterKey& key, TokenId token) : key_(key), token_(token) {}

  void sign(wire::GrantT& grant) const;
  bool is_signed(const wire::GrantT& grant) const;

  wire::Pass pass(InodeId inode, wire::Right right) const;
  bool is_signed(const wire::Pass& shown) const;

  // The id under which the store knows a client of this token. So no token holder can act on
  // another client's lease or locks, or be given its replies.
  ClientId own_id(ClientId claimed) const;

 private:
  std::string signature(std::string_view purpose, const std::vector<uint64_t>& fields) const;
  std::string signature(const wire::GrantT& grant) const;

  const io::ClusterKey& key_;
  const TokenId token_;
};

}  // namespace spate::server
