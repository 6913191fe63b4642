#include "client/sealed_trees.h"
namespace spate::client {
struct SealedTrees::Parts {};
SealedTrees::SealedTrees(Context&, const Options&) {}
SealedTrees::~SealedTrees() = default;
std::optional<Result<wire::InodeT>> SealedTrees::stat(const wire::CallerT&, const Location&, bool) {
  return {};
}
std::optional<Result<wire::OpenReplyT>> SealedTrees::open(const wire::CallerT&, const Location&) {
  return {};
}
std::optional<Result<wire::ListReplyT>> SealedTrees::list(const wire::CallerT&, const Location&,
                                                          const std::string&, uint32_t) {
  return {};
}
void SealedTrees::notice(const wire::CallerT&, const Location&, const wire::InodeT&) {}
Duration SealedTrees::lend(SealId, Duration) { return {}; }
}  // namespace spate::client
