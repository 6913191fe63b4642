// The remains of damaged disks, each in a subfolder `damaged-<id>` of the folder where it lay.
//
// Making that subfolder is the one step that condemns a disk. Whatever a crash interrupts after it
// is done again, for as long as the label still has that id.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "base/result.h"
#include "wire/ids_generated.h"

namespace spate::server {

// Thread-safe.
class DamagedDisks {
 public:
  explicit DamagedDisks(std::string folder) : folder_(std::move(folder)) {}

  std::string path_of(DiskId disk) const;

  Result<> condemn(DiskId disk, const Error& cause) const;
  Result<bool> is_condemned(DiskId disk) const;
  // Moves a condemned disk's index and data files, which must be closed, and copies its label.
  Result<> move_aside(DiskId disk, std::string_view label) const;

  // Finds what has been set aside. Call it while the folder's own disk is not condemned.
  Result<> load();
  std::vector<DiskId> list() const;
  Result<> discard(DiskId disk);

 private:
  const std::string folder_;
  mutable std::mutex mutex_;
  std::vector<DiskId> disks_;
};

}  // namespace spate::server
