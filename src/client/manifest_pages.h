// One manifest as a client has it: the index, and the pages fetched so far, each verified, in
// shared memory or else in private. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "client/manifest_memory.h"
#include "client/manifest_sharing.h"
#include "wire/manifest.h"

namespace spate::client {

class ManifestPages {
 public:
  // Nothing is shared if `sharing_folder` is empty.
  ManifestPages(SealId seal, uint64_t length, wire::ReadManifest read, ManifestMemory& memory,
                std::string sharing_folder);
  ~ManifestPages();

  // The first call reads the index. Once a read has failed, all that need another fail at once.
  Result<const wire::Manifest*> manifest();

 private:
  Result<Buffer> read(uint64_t offset, size_t size);
  Result<> load_index();
  void share();
  Result<Buffer> load_page(size_t page);
  Buffer find_page(size_t page);
  Buffer shared_bytes(size_t page) const;
  // The shared memory is laid out like the manifest, and then has a byte for each page, which is
  // set once the page is there.
  uint64_t mark_of(size_t page) const { return length_ + page; }

  const SealId seal_;
  const uint64_t length_;
  const wire::ReadManifest read_;
  ManifestMemory& memory_;
  const std::string sharing_folder_;

  std::mutex failure_mutex_;
  Result<> reads_so_far_;

  std::mutex index_mutex_;
  // What follows is set once, under that mutex.
  wire::ManifestIndex index_;
  std::optional<wire::Manifest> manifest_;
  std::unique_ptr<SharedMemory> shared_;
  std::vector<std::atomic<bool>> is_shared_and_verified_;

  // By page number, so that threads which want the same page fetch it once.
  std::array<std::mutex, 64> fetch_mutexes_;
};

}  // namespace spate::client
