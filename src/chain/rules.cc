#include "chain/rules.h"

#include <algorithm>
#include <cerrno>

#include "wire/meta.h"

namespace spate::chain {
namespace {

using Decision = Result<ChangePlan>;

// A page of a map ends with the chunk that passes this.
constexpr size_t max_mapped_ranges = 1024;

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

Result<> check_writable(const Place& place, ChainId chain) {
  if (place.writable || !is_in_sync(place.state)) return {};
  return fail(EAGAIN, "chain {} has too few replicas in service to take a write", raw(chain));
}

// Without a lease, the chain may have gone on without this disk.
Result<Place> find_serving_place(const View& view, ChainId chain, ChainVersion version) {
  Place place = SPATE_TRY(find_place(view.routing, view.disk, chain, version));
  if (place.state != wire::ReplicaState::serving) {
    return fail(EREMCHG, "the node does not serve chain {}", raw(chain));
  }
  if (!view.has_lease) return fail(EAGAIN, "the node has lost touch with the manager");
  return place;
}

// A version pending at the tail may be committed further down, or at a tail that has since failed.
// It is about to be committed here too.
std::unexpected<Error> tail_unsure(const wire::ChunkKey& key) {
  return fail(EAGAIN, "{} is still being committed", describe(key));
}

class ChangeRules {
 public:
  ChangeRules(const View& view, const wire::ChunkKey& key, const chunk::Versions& versions,
              uint64_t sequence)
      : view_(view),
        key_(key),
        latest_(versions.latest()),
        is_pending_(versions.pending),
        sequence_(sequence) {}

  Decision operator()(Write write) const {
    wire::WriteRequestT& request = write.request;
    Update update = SPATE_TRY(next_version(request.chain_version));
    wire::ChunkHeaderT& header = *update.request.header;

    // A retry is recognised before its grant is looked at, so ESTALE means "never applied".
    if (write.is_repeat) return Finish{};
    const auto last =
        std::ranges::find(header.writers, request.id.client(), &wire::RequestId::client);
    if (last != header.writers.end()) {
      if (last->sequence() >= request.id.sequence()) return Finish{};
      header.writers.erase(last);
    }
    if (request.grant->write_reach == 0) return fail(EBADF, "the grant is only for reading");
    SPATE_TRY(check_grant(view_, key_.chain(), *request.grant));

    std::optional<wire::RequestId> displaced;
    if (header.writers.size() >= remembered_writers) {
      displaced = header.writers.front();
      header.writers.erase(header.writers.begin());
    }
    header.writers.push_back(request.id);
    header.epoch = std::max(header.epoch, request.grant->epoch);
    if (request.punch_bytes > 0) {
      SPATE_TRY(punch({request.offset, request.offset + request.punch_bytes}, update.request));
    } else {
      overlay(std::move(write), update);
    }
    return Apply{std::move(update), displaced};
  }

  Decision operator()(Trim trim) const {
    Update update = SPATE_TRY(next_version(trim.chain_version));
    wire::ChunkHeaderT& header = *update.request.header;
    // What the new epoch wrote came after the cut, however late a copy of the cut arrives.
    if (header.epoch >= trim.epoch) return Finish{};
    if (key_.index() != ChunkIndex::fence && header.length <= trim.length) return Finish{};
    header.epoch = trim.epoch;
    header.length = trim.length;
    header.expires_s = trim.length == 0 ? std::max(header.expires_s, trim.expires_s) : 0;
    update.request.keep_bytes = trim.length;
    return Apply{std::move(update)};
  }

  Decision operator()(Update update) const {
    const wire::UpdateRequestT& request = update.request;
    const Place place =
        SPATE_TRY(find_place(view_.routing, view_.disk, key_.chain(), request.chain_version));
    if (place.is_head()) return fail(EINVAL, "an update was sent to the head of its chain");
    // What a replica kept from before it failed may be newer than anything that the chain
    // committed. Naming it keeps a delayed copy of this request from undoing later updates.
    const bool outdated = request.replaces_base && place.state == wire::ReplicaState::syncing &&
                          version_of(latest_) == request.base;
    if (!outdated && version_of(latest_) >= request.header->version) return Finish{};
    if (request.probe || (request.keep_bytes > 0 && version_of(latest_) != request.base)) {
      return fail(ENODATA, "the whole state of {} is needed", describe(key_));
    }
    return Apply{std::move(update)};
  }

  Decision operator()(Settle) const { return Finish{}; }

  Decision operator()(Resync resync) const {
    SPATE_TRY(find_place(view_.routing, view_.disk, key_.chain(), resync.chain_version));
    if (version_of(latest_) == resync.theirs) return Finish{};
    return Replace{resync.theirs};
  }

  Decision operator()(Restore restore) const {
    if (latest_ == nullptr || latest_->version != restore.version) {
      return fail(EAGAIN, "{} changed while it was being repaired", describe(key_));
    }
    chunk::Ranges holes = SPATE_TRY(holes_of(view_.catalog, key_, *latest_));
    return Keep{chunk::Mutation{.key = key_,
                                .header = *latest_,
                                .data = std::move(restore.bytes.data),
                                .checksums = std::move(restore.bytes.checksums),
                                .holes = std::move(holes)},
                is_pending_ ? chunk::StageAs::pending : chunk::StageAs::committed};
  }

  Decision operator()(Drop) const {
    const bool is_gone = version_of(latest_) == wire::ChunkVersion{};
    if (is_gone || !is_dismissed(view_.routing, view_.disk, key_.chain())) return Keep{};
    return Keep{chunk::Mutation{.key = key_, .header = absent_header()}};
  }

 private:
  static void overlay(Write write, Update& update) {
    wire::ChunkHeaderT& header = *update.request.header;
    const uint32_t offset = write.request.offset;
    const auto end = static_cast<uint32_t>(offset + write.data.size());
    const bool covers_all = offset == 0 && end >= header.length;
    update.request.keep_bytes = covers_all ? 0 : header.length;
    header.length = std::max(header.length, end);
    header.expires_s = 0;
    update.request.offset = offset;
    update.request.checksums = std::move(write.request.checksums);
    update.data = std::move(write.data);
  }

  // Even a punch that finds nothing makes a version, or a late copy of it could undo a later write.
  Result<> punch(wire::ByteRange range, wire::UpdateRequestT& update) const {
    wire::ChunkHeaderT& header = *update.header;
    const chunk::Ranges data = header.length == 0
                                   ? chunk::Ranges{}
                                   : SPATE_TRY(view_.catalog.data_ranges(key_, latest_->version));
    if (data.empty() ||
        (range.offset() <= data.front().offset() && range.end() >= data.back().end())) {
      // The record stays to recognise its writers' retries, for as long as their grants can last.
      header.length = 0;
      header.expires_s = std::max(header.expires_s, unix_seconds(view_.now + wire::grant_lifetime));
    } else if (range.end() >= header.length) {
      header.length = std::min(header.length, range.offset());
    } else {
      update.holes = {range};
    }
    update.keep_bytes = header.length;
    return {};
  }

  // The latest header under a new version, for the head to amend.
  Result<Update> next_version(ChainVersion chain_version) const {
    const Place place =
        SPATE_TRY(find_place(view_.routing, view_.disk, key_.chain(), chain_version));
    if (!place.is_head()) {
      return fail(EREMCHG, "the node is not the head of chain {}", raw(key_.chain()));
    }
    SPATE_TRY(check_writable(place, key_.chain()));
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
  bool is_pending_;
  uint64_t sequence_;
};

}  // namespace

wire::ChunkHeaderT absent_header() {
  wire::ChunkHeaderT header;
  header.expires_s = 1;
  return header;
}

Result<chunk::Ranges> holes_of(chunk::Catalog& catalog, const wire::ChunkKey& key,
                               const wire::ChunkHeaderT& header) {
  chunk::Ranges holes;
  if (header.length == 0) return holes;
  uint32_t offset = 0;
  for (const wire::ByteRange& data : SPATE_TRY(catalog.data_ranges(key, header.version))) {
    if (offset < data.offset()) holes.emplace_back(offset, data.offset());
    offset = data.end();
  }
  if (offset < header.length) holes.emplace_back(offset, header.length);
  return holes;
}

Result<> check_acknowledgement(const View& view, ChainId chain, ChainVersion began) {
  const Place place = SPATE_TRY(find_place(view.routing, view.disk, chain));
  // A replica that was dropped and is back at the end of the chain has nobody to forward to, but
  // those that used to follow it still serve, without the change.
  if (!is_in_sync(place.state) && place.version != began) {
    return fail(EREMCHG, "the node lost its place in chain {} during the change", raw(chain));
  }
  return check_writable(place, chain);
}

Decision decide_change(const View& view, const wire::ChunkKey& key, Change change,
                       uint64_t sequence) {
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));
  return std::visit(ChangeRules(view, key, versions, sequence), std::move(change));
}

Result<ReadPlan> decide_read(const View& view, const wire::ReadItem& item,
                             const wire::GrantT& grant,
                             const std::optional<wire::ChunkVersion>& tail_committed) {
  const Place place = SPATE_TRY(find_serving_place(view, item.chain(), item.chain_version()));
  const wire::ChunkKey key(grant.inode, item.chain(), item.index());
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));

  // With nothing pending, nothing newer has gone down the chain. And a version committed here since
  // the tail answered was the current one at some moment of this read.
  const wire::ChunkHeaderT* header = versions.committed.get();
  if (versions.pending) {
    if (place.tail.disk() == view.disk) return tail_unsure(key);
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
  const Place place = SPATE_TRY(find_serving_place(view, chain, request.chain_version));
  if (place.tail.disk() != view.disk) {
    return fail(EREMCHG, "the node is not the tail of chain {}", raw(chain));
  }
  const chunk::Versions versions = SPATE_TRY(view.catalog.find(request.key));
  if (versions.pending) return tail_unsure(request.key);
  wire::VersionReplyT reply;
  reply.committed = version_of(versions.committed.get());
  return reply;
}

Result<wire::MapReplyT> decide_map(const View& view, const wire::MapRequestT& request,
                                   size_t limit) {
  const InodeId inode = request.grant->inode;
  SPATE_TRY(find_serving_place(view, request.chain, request.chain_version));
  SPATE_TRY(check_grant(view, request.chain, *request.grant));
  const std::vector<wire::ChunkKey> keys = SPATE_TRY(view.catalog.list(
      {inode, request.chain, request.first}, {inode, request.chain, request.last}, limit + 1));

  wire::MapReplyT page;
  size_t seen = 0;
  for (; seen < std::min(keys.size(), limit) && page.data.size() < max_mapped_ranges; ++seen) {
    const wire::ChunkKey& key = keys[seen];
    const chunk::Versions versions = SPATE_TRY(view.catalog.find(key));
    if (versions.pending) {
      // The tail may have committed a version between this replica's two, with data anywhere.
      page.data.emplace_back(key.index(), wire::ByteRange(0, wire::max_chunk_bytes));
    } else if (versions.committed) {
      for (const wire::ByteRange& range :
           SPATE_TRY(view.catalog.data_ranges(key, versions.committed->version))) {
        page.data.emplace_back(key.index(), range);
      }
    }
  }
  page.next = seen < keys.size() ? keys[seen].index() : ChunkIndex{raw(request.last) + 1};
  return page;
}

Result<wire::InventoryReplyT> inventory_page(chunk::Catalog& catalog, const wire::ChunkKey& from,
                                             const std::vector<wire::ChunkKey>& changing,
                                             size_t limit) {
  const std::vector<wire::ChunkKey> stored =
      SPATE_TRY(catalog.list(from, wire::last_key(from.chain()), limit + 1));
  std::vector<wire::ChunkKey> keys;
  std::set_union(stored.begin(), stored.end(), changing.begin(), changing.end(),
                 std::back_inserter(keys));
  wire::InventoryReplyT page;
  page.more = keys.size() > limit;
  keys.resize(std::min(keys.size(), limit));
  for (const wire::ChunkKey& key : keys) {
    const chunk::Versions versions = SPATE_TRY(catalog.find(key));
    const wire::ChunkHeaderT* latest = versions.latest();
    page.chunks.emplace_back(
        key, version_of(latest), latest != nullptr ? latest->length : 0,
        !versions.pending && !std::binary_search(changing.begin(), changing.end(), key));
  }
  return page;
}

}  // namespace spate::chain
