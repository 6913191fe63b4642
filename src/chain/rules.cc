#include "chain/rules.h"

#include <algorithm>
#include <cerrno>

namespace spate::chain {
namespace {

using Decision = Result<std::optional<Update>>;

wire::ChunkVersion version_of(const wire::ChunkHeaderT* header) {
  return header != nullptr ? header->version : wire::ChunkVersion{};
}

// A fence is kept until every grant that it shuts out has expired, so the two checks together leave
// no gap. A pending fence counts, since the chunks behind it may already be gone further down.
Result<> check_grant(const View& view, ChainId chain, const wire::GrantT& grant) {
  if (unix_seconds(view.now) > grant.expires_s) {
    return fail(ESTALE, "the grant for inode {} has expired; do the servers' clocks agree?",
                raw(grant.inode));
  }
  const chunk::Versions fence =
      SPATE_TRY(view.catalog.find({grant.inode, chain, ChunkIndex::fence}));
  if (fence.latest() != nullptr && fence.latest()->epoch > grant.epoch) {
    return fail(ESTALE, "inode {} has been truncated or removed", raw(grant.inode));
  }
  return {};
}

class ChangeRules {
 public:
  ChangeRules(const View& view, const wire::ChunkKey& key, const wire::ChunkHeaderT* latest,
              uint64_t sequence)
      : view_(view), key_(key), latest_(latest), sequence_(sequence) {}

  Decision operator()(Write write) const {
    wire::WriteRequestT& request = write.request;
    Update update = SPATE_TRY(next_version(request.chain_version));
    wire::ChunkHeaderT& header = *update.request.header;

    // A retry is recognised before its grant is looked at, so ESTALE means "never applied".
    const auto last =
        std::ranges::find(header.writers, request.id.client(), &wire::RequestId::client);
    if (last != header.writers.end()) {
      if (last->sequence() >= request.id.sequence()) return std::nullopt;
      header.writers.erase(last);
    }
    if (request.grant->write_reach == 0) return fail(EBADF, "the grant is only for reading");
    SPATE_TRY(check_grant(view_, key_.chain(), *request.grant));

    if (header.writers.size() >= remembered_writers) header.writers.erase(header.writers.begin());
    header.writers.push_back(request.id);
    const auto end = static_cast<uint32_t>(request.offset + write.data.size());
    const bool covers_all = request.offset == 0 && end >= header.length;
    update.request.keep_bytes = covers_all ? 0 : header.length;
    header.length = std::max(header.length, end);
    header.epoch = std::max(header.epoch, request.grant->epoch);
    header.expires_s = 0;
    update.request.offset = request.offset;
    update.request.checksums = std::move(request.checksums);
    update.data = std::move(write.data);
    return update;
  }

  Decision operator()(Trim trim) const {
    Update update = SPATE_TRY(next_version(trim.chain_version));
    wire::ChunkHeaderT& header = *update.request.header;
    // What the new epoch wrote came after the cut, however late a copy of the cut arrives.
    if (header.epoch >= trim.epoch) return std::nullopt;
    if (key_.index() != ChunkIndex::fence && header.length <= trim.length) return std::nullopt;
    header.epoch = trim.epoch;
    header.length = trim.length;
    header.expires_s = trim.length == 0 ? std::max(header.expires_s, trim.expires_s) : 0;
    update.request.keep_bytes = trim.length;
    return update;
  }

  Decision operator()(Update update) const {
    const wire::UpdateRequestT& request = update.request;
    const Place place =
        SPATE_TRY(find_place(view_.routing, view_.disk, key_.chain(), request.chain_version));
    if (place.is_head()) return fail(EINVAL, "an update was sent to the head of its chain");
    if (version_of(latest_) >= request.header->version) return std::nullopt;
    if (request.probe || (request.keep_bytes > 0 && version_of(latest_) != request.base)) {
      return fail(ENODATA, "the whole state of {} is needed", describe(key_));
    }
    return update;
  }

  Decision operator()(Settle) const { return std::nullopt; }

 private:
  // The latest header under a new version, for the head to amend.
  Result<Update> next_version(ChainVersion chain_version) const {
    const Place place =
        SPATE_TRY(find_place(view_.routing, view_.disk, key_.chain(), chain_version));
    if (!place.is_head()) {
      return fail(EREMCHG, "the node is not the head of chain {}", raw(key_.chain()));
    }
    Update update;
    update.request.key = key_;
    update.request.base = version_of(latest_);
    update.request.header =
        std::make_unique<wire::ChunkHeaderT>(latest_ != nullptr ? *latest_ : wire::ChunkHeaderT{});
    update.request.header->version = {place.version, sequence_};
    return update;
  }

  const View& view_;
  const wire::ChunkKey& key_;
  const wire::ChunkHeaderT* latest_;
  uint64_t sequence_;
};

}  // namespace

Decision decide_change(const View& view, const wire::ChunkKey& key, Change change,
                       uint64_t sequence) {
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));
  return std::visit(ChangeRules(view, key, versions.latest(), sequence), std::move(change));
}

Result<ReadPlan> decide_read(const View& view, const wire::ReadItem& item,
                             const wire::GrantT& grant,
                             const std::optional<wire::ChunkVersion>& tail_committed) {
  const Place place =
      SPATE_TRY(find_place(view.routing, view.disk, item.chain(), item.chain_version()));
  const wire::ChunkKey key(grant.inode, item.chain(), item.index());
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));

  // With nothing pending, nothing newer has gone down the chain. And a version committed here since
  // the tail answered was the current one at some moment of this read.
  const wire::ChunkHeaderT* header = versions.committed.get();
  if (versions.pending && !place.is_tail()) {
    if (!tail_committed) return AskTail{place.tail};
    if (*tail_committed == versions.pending->version) {
      header = versions.pending.get();
    } else if (*tail_committed > version_of(header)) {
      return fail(EAGAIN, "this replica lacks the committed version of {}", describe(key));
    }
  }

  // The client takes missing bytes for zeros, which is wrong if a cut took them.
  const uint32_t length = header != nullptr ? header->length : 0;
  if (item.offset() + item.length() > length) SPATE_TRY(check_grant(view, item.chain(), grant));
  if (header == nullptr || item.offset() >= length) return ReadNothing{};
  return ReadFrom{header->version};
}

Result<wire::VersionReplyT> decide_version(const View& view, const wire::VersionRequestT& request) {
  const ChainId chain = request.key.chain();
  const Place place = SPATE_TRY(find_place(view.routing, view.disk, chain, request.chain_version));
  if (!place.is_tail()) return fail(EREMCHG, "the node is not the tail of chain {}", raw(chain));
  wire::VersionReplyT reply;
  reply.committed = version_of(SPATE_TRY(view.catalog.find(request.key)).committed.get());
  return reply;
}

}  // namespace spate::chain
