// Answers lookups from a manifest, by the rules of the meta servers.
#pragma once

#include <optional>

#include "client/location.h"
#include "wire/manifest.h"

namespace spate::client {

// What the meta servers would say, be it a refusal; or nothing, if the path leaves the tree. A
// function that gives one fails only if the manifest cannot be read.
template <class T>
using ManifestAnswer = std::optional<Result<T>>;

struct ManifestQuestion {
  const wire::CallerT& caller;
  const Location& location;
  // The first `known_bytes` of the path are known to lead to `from`, with every symlink followed.
  InodeId from;
  size_t known_bytes = 0;
};

Result<ManifestAnswer<wire::InodeT>> stat_in(const wire::Manifest& manifest,
                                             const ManifestQuestion& question, bool follow);
// To read.
Result<ManifestAnswer<wire::InodeT>> open_in(const wire::Manifest& manifest,
                                             const ManifestQuestion& question);
Result<ManifestAnswer<wire::ListReplyT>> list_in(const wire::Manifest& manifest,
                                                 const ManifestQuestion& question,
                                                 std::string_view after, uint32_t limit);

}  // namespace spate::client
