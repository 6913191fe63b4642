// One sealed tree that a client has taken up: its manifest, read from the storage nodes, and the
// grant for its files. Thread-safe.
#pragma once

#include <memory>
#include <mutex>

#include "client/file.h"
#include "client/manifest_pages.h"

namespace spate::client {

class Session;

class SealedTree : public std::enable_shared_from_this<SealedTree> {
 public:
  struct Settings {
    // How long a read of the manifest may take.
    Duration patience;
    // As in ManifestPages.
    std::string sharing_folder;
  };

  SealedTree(Session& session, ManifestMemory& memory, const Settings& settings,
             const std::shared_ptr<File>& manifest, wire::GrantT grant);

  // May block.
  Result<const wire::Manifest*> manifest() { return pages_.manifest(); }
  // To read one of the tree's files.
  wire::GrantT grant_for(const wire::InodeT& file) const;
  // Asks for a new grant, if this one is half spent.
  void keep_grant_fresh();

 private:
  Session& session_;
  const InodeId manifest_id_;
  ManifestPages pages_;

  mutable std::mutex mutex_;
  wire::GrantT grant_;
  Duration renew_grant_at_;
};

}  // namespace spate::client
