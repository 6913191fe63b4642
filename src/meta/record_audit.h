// Checks stored records against the few others that must agree with them. All are read in one
// transaction, so whatever it finds is wrong however busy the file system is.
#pragma once

#include <optional>
#include <set>

#include "cluster/routing.h"
#include "meta/seal_audit.h"
#include "meta/tree_audit.h"
#include "wire/meta_audit.h"

namespace spate::meta {

// What is stored for an inode. Both are empty if there is nothing.
struct StoredInode {
  std::optional<Inode> inode;
  std::string damage;
};

Result<StoredInode> read_inode_at(kv::Transaction& transaction, uint64_t place);
// Nothing if a counter of the directory is damaged.
Result<std::optional<wire::InodeClaim>> claim_of(kv::Transaction& transaction, const Inode& inode);

class RecordAudit {
 public:
  RecordAudit(kv::Transaction& transaction, const cluster::Routing& routing,
              wire::AuditReplyT& reply)
      : transaction_(transaction),
        routing_(routing),
        reply_(reply),
        trees_(transaction, reporter()),
        seals_(transaction, reporter()) {}

  // These add to the reply, and fail only if the store does.
  Result<> check_root();
  Result<> check(const kv::KeyValue& record);
  // Completes the reply.
  void finish() { reply_.tallies = trees_.tallies(); }

  // Whether it has read so much besides the records given that the transaction should end.
  bool is_spent() const;

 private:
  Result<> check_inode(const kv::KeyValue& record);
  Result<> check_file(const Inode& file);
  Result<> check_directory(const Inode& directory);
  Result<> check_parent(const Inode& inode);
  Result<> check_attribute_sizes(const Inode& inode);
  Result<> check_attribute(const kv::KeyValue& record);
  Result<> check_detachment(const kv::KeyValue& record);
  Result<> check_removal_level(const kv::KeyValue& record);
  Result<> check_detachment_count();
  Result<> check_counter(const kv::KeyValue& record);
  Result<> check_entry(const kv::KeyValue& record);
  Result<> check_queued(const kv::KeyValue& record);
  template <class Record>
  void check_readable(const kv::KeyValue& record, std::string_view name);

  Result<StoredInode> read_inode(InodeId id);
  Result<bool> has(std::string_view key);
  TreeAudit::Report reporter() {
    return [this](InodeId inode, std::string text) { report(inode, std::move(text)); };
  }
  void report(InodeId inode, std::string text, std::string_view name = {});

  kv::Transaction& transaction_;
  const cluster::Routing& routing_;
  wire::AuditReplyT& reply_;
  TreeAudit trees_;
  SealAudit seals_;
  size_t attribute_bytes_read_ = 0;
  // Directories known not to be their own ancestors.
  std::set<InodeId> acyclic_{InodeId::root};
};

}  // namespace spate::meta
