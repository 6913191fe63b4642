#include "bucket/chunks.h"

#include <latch>

#include "client/context.h"
#include "cluster/stripe.h"

namespace spate::bucket {

Result<Chunks> Chunks::of(client::Client& client, const wire::ObjectReplyT& granted) {
  client::Context& context = client.context();
  auto chains = cluster::stripe_chains(granted.inode->layout, *client.routing());
  if (!chains && chains.error().code == EREMCHG) {
    SPATE_TRY(context.session.fetch_routing());
    chains = cluster::stripe_chains(granted.inode->layout, *client.routing());
  }
  return Chunks(context, granted, SPATE_TRY(std::move(chains)));
}

Chunks::Chunks(client::Context& context, const wire::ObjectReplyT& granted,
               std::vector<ChainId> chains)
    : context_(context),
      grant_(std::make_shared<wire::GrantT>(*granted.grant)),
      length_(granted.inode->length),
      chunk_bytes_(granted.inode->layout.chunk_bytes()),
      reach_(granted.inode->write_reach),
      chains_(std::move(chains)) {}

wire::ChunkKey Chunks::key_of(uint64_t index) const {
  return {grant_->inode, chains_[index % chains_.size()], static_cast<ChunkIndex>(index)};
}

Result<std::vector<uint64_t>> Chunks::find_missing(uint64_t first, uint64_t end) const {
  const Buffer last_bytes = Buffer::allocate(end - first);
  std::vector<Result<size_t>> counts(end - first, 0);
  const auto pending = std::make_shared<std::latch>(counts.size());
  std::vector<client::ChunkRead> reads;
  for (size_t i = 0; i < counts.size(); ++i) {
    if ((first + i) % chains_.size() >= reach_) {
      pending->count_down();
      continue;
    }
    reads.push_back({grant_, key_of(first + i), length_of(first + i) - 1, last_bytes.slice(i, 1),
                     [pending, &count = counts[i]](Result<size_t> read) {
                       count = std::move(read);
                       pending->count_down();
                     }});
  }
  context_.data.read(std::move(reads));
  pending->wait();
  std::vector<uint64_t> missing;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (SPATE_TRY(counts[i]) == 0) missing.push_back(first + i);
  }
  return missing;
}

Result<> Chunks::change(const std::vector<uint64_t>& indexes,
                        const std::function<Buffer(uint64_t)>& bytes_of) const {
  const auto authorize = [grant = grant_](const client::GrantPtr& refused,
                                          Callback<client::GrantPtr> granted) {
    if (refused) return granted(fail(ESTALE, "inode {} has changed", raw(grant->inode)));
    granted(grant);
  };
  std::vector<Result<Epoch>> outcomes(indexes.size());
  const auto pending = std::make_shared<std::latch>(indexes.size());
  for (size_t i = 0; i < indexes.size(); ++i) {
    const Buffer bytes = bytes_of(indexes[i]);
    context_.data.write({.key = key_of(indexes[i]),
                         .data = bytes,
                         .authorize = authorize,
                         .done =
                             [pending, &outcome = outcomes[i]](Result<Epoch> stored) {
                               outcome = std::move(stored);
                               pending->count_down();
                             },
                         .punch_bytes = bytes.empty() ? chunk_bytes_ : 0});
  }
  pending->wait();
  for (const Result<Epoch>& outcome : outcomes) SPATE_TRY(outcome);
  return {};
}

Result<> Chunks::write(const std::vector<uint64_t>& indexes, const Buffer& bytes) const {
  return change(indexes, [&](uint64_t index) {
    return bytes.slice((index - indexes.front()) * chunk_bytes_, length_of(index));
  });
}

Result<> Chunks::drop(uint64_t first, uint64_t end) const {
  std::vector<uint64_t> reached;
  for (uint64_t index = first; index < end; ++index) {
    if (index % chains_.size() < reach_) reached.push_back(index);
  }
  return change(reached, [](uint64_t) { return Buffer(); });
}

}  // namespace spate::bucket
