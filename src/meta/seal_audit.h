// The part of RecordAudit that concerns seals: their records, their manifests and the tags.
#pragma once

#include <map>

#include "meta/seals.h"
#include "meta/tree_audit.h"

namespace spate::meta {

// Its calls report what is wrong, and fail only if the store does. The inodes that it is given may
// bear the tags of dead seals.
class SealAudit {
 public:
  SealAudit(kv::Transaction& transaction, TreeAudit::Report report)
      : transaction_(transaction), report_(std::move(report)) {}

  Result<> check_seal(SealId id);
  // Of a seal's progress, or of the clients that its end waits for.
  Result<> check_counter(const kv::KeyValue& record);
  Result<> check_file(const Inode& file);
  Result<> check_entry(const Inode& directory, std::string_view name, const Inode& child);

 private:
  Result<bool> has(std::string_view key);
  Result<bool> is_alive(SealId id);

  kv::Transaction& transaction_;
  const TreeAudit::Report report_;
  std::map<SealId, bool> alive_;
};

}  // namespace spate::meta
