// Makes a manifest in one pass over a tree. Of each entry it keeps 16 bytes until the end.
#pragma once

#include <deque>
#include <functional>

#include "wire/manifest_format.h"

namespace spate::wire {

class ManifestBuilder {
 public:
  // Takes the manifest's next bytes.
  using Append = std::function<Result<>(std::string_view)>;

  ManifestBuilder(SealId seal, const InodeT& top, Append append);

  // Entries must come breadth first: in order of their directory's position, and then of name.
  Result<EntryPosition> add(EntryPosition directory, std::string_view name, const InodeT& inode);
  // Counting the top.
  uint64_t entries() const { return positions_.size(); }
  Result<> finish();

 private:
  void add_record(const PageRecord& record);
  Result<> end_page_if_full();
  Result<> end_page();

  const Append append_;
  ManifestFooter footer_;
  ManifestSection section_ = ManifestSection::entries;
  PageBuilder page_;
  PageRecord page_summary_;
  PageBuilder index_;
  std::pair<EntryPosition, std::string> last_key_;
  std::deque<std::pair<InodeId, EntryPosition>> positions_;
};

}  // namespace spate::wire
