#include "cli/hard_links.h"

namespace spate::cli {

Result<> HardLinks::copy_or_link(const Attributes& source, const Place& target,
                                 const std::function<Result<>()>& copy,
                                 const std::function<Result<>(const Place&)>& link) {
  if (source.links < 2) return copy();
  std::promise<std::optional<Place>> ours;
  if (const std::optional<FirstCopy> earlier = meet(source, ours.get_future())) {
    const std::optional<Place>& first = earlier->get();
    return first && link(*first) ? Result<>() : copy();
  }
  Result<> copied = copy();
  ours.set_value(copied ? std::optional(target) : std::nullopt);
  return copied;
}

std::optional<HardLinks::FirstCopy> HardLinks::meet(const Attributes& source, FirstCopy ours) {
  const Key key{source.identity.in_cluster, source.identity.device, source.identity.inode};
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(key);
  if (found == files_.end()) {
    if (files_.size() < max_files) files_.emplace(key, File{std::move(ours), source.links - 1});
    return std::nullopt;
  }
  FirstCopy earlier = found->second.first_copy;
  if (--found->second.names_left == 0) files_.erase(found);
  return earlier;
}

}  // namespace spate::cli
