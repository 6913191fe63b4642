#include "client/file.h"

#include <cstring>

#include "client/backing.h"
#include "client/context.h"
#include "client/file_state.h"
#include "client/write_behind.h"
#include "cluster/stripe.h"

namespace spate::client {
namespace {

// How old a length may be for a read to stop at it, and an epoch for a cache to be asked.
constexpr Duration attribute_lifetime = 1s;
// Each further load of one read means that the file was released again in between.
constexpr unsigned max_read_loads = 64;

// Calls `visit` with the offset and the part of `bytes` of each chunk that they touch.
template <class Visit>
void for_each_chunk(uint64_t offset, const Buffer& bytes, uint32_t chunk_bytes, Visit visit) {
  for (size_t done = 0; done < bytes.size();) {
    const size_t length =
        std::min(bytes.size() - done, chunk_bytes - (offset + done) % chunk_bytes);
    visit(offset + done, bytes.slice(done, length));
    done += length;
  }
}

// Gathers the outcomes of an operation's pieces, from any threads.
class Join {
 public:
  void expect(uint64_t offset, size_t size, uint32_t chunk_bytes) {
    remaining_ = (offset + size - 1) / chunk_bytes - offset / chunk_bytes + 1;
    outcome_ = {};
  }

  // Returns whether this was the last piece.
  template <class T>
  bool add(const Result<T>& piece) {
    const std::lock_guard lock(mutex_);
    if (!piece && outcome_) outcome_ = fail(piece.error());
    return --remaining_ == 0;
  }

  const Result<>& outcome() const { return outcome_; }

 private:
  std::mutex mutex_;
  size_t remaining_ = 0;
  Result<> outcome_;
};

}  // namespace

struct File::Reading {
  std::shared_ptr<File> file;
  uint64_t offset;
  Buffer into;
  Callback<size_t> done;
  unsigned renewals = 0;
  unsigned loads = 0;
  Epoch epoch{};
  size_t count = 0;
  Join join;

  // Lets go of the file first: the caller may take the callback as leave to disconnect.
  void finish(Result<size_t> result) {
    file.reset();
    std::exchange(done, nullptr)(std::move(result));
  }
};

struct File::Writing {
  std::shared_ptr<File> file;
  uint64_t offset;
  Buffer data;
  Callback<> done;
  uint64_t known_losses;
  std::vector<FileState::Ticket> tickets;  // One for each chunk.
  Join join;

  void finish(const Result<>& result) {
    file.reset();
    std::exchange(done, nullptr)(result);
  }
};

File::File(Context& context, const wire::OpenReplyT& opened, std::vector<ChainId> chains)
    : context_(context),
      id_(opened.inode->id),
      chunk_bytes_(opened.inode->layout.chunk_bytes()),
      chains_(std::move(chains)),
      state_(std::make_shared<FileState>(context.session, context.files.quota_trees(), opened)),
      write_behind_(std::make_unique<WriteBehind>(*this)) {}

File::~File() { context_.files.forget(id_); }

wire::InodeT File::inode() const { return state_->inode(); }

Result<> File::revalidate() {
  return wait_for([&](Callback<> done) { state_->renew_for_reading(std::move(done)); });
}

void File::read(uint64_t offset, Buffer into, Callback<size_t> done) {
  DataPath& data = context_.data;
  std::vector<ChunkRead> batch;
  plan_read(offset, std::move(into), std::move(done), batch);
  if (!batch.empty()) data.read(std::move(batch));
}

void File::plan_read(uint64_t offset, Buffer into, Callback<size_t> done,
                     std::vector<ChunkRead>& batch) {
  plan_attempt(
      std::make_shared<Reading>(shared_from_this(), offset, std::move(into), std::move(done)),
      batch);
}

bool File::is_sealed() const {
  return std::ranges::any_of(state_->seals(), [this](uint64_t seal) {
    return context_.sealed.lend(SealId{seal}, 1ms) > 0s;
  });
}

bool File::is_immutable() const { return state_->is_backed() || is_sealed(); }

void File::plan_attempt(const std::shared_ptr<Reading>& reading, std::vector<ChunkRead>& batch) {
  const FileState::ReadView view = state_->view_for_reading();
  const uint64_t available = view.length - std::min(view.length, reading->offset);
  reading->count = std::min(reading->into.size(), available);
  // A cache, unlike a storage node, would never say that a backed file has been rewritten.
  const bool trusts_view =
      reading->count < reading->into.size() || (context_.cache && view.grant->backed);
  if (trusts_view && view.age > attribute_lifetime && reading->renewals == 0 && !is_sealed()) {
    return renew_and_read(reading);
  }
  if (reading->count == 0) return reading->finish(0);

  reading->epoch = view.grant->epoch;
  reading->join.expect(reading->offset, reading->count, chunk_bytes_);
  // The file may be gone as soon as the cache has the last piece.
  PeerCache* cache = context_.cache && view.is_grant_current && (view.grant->backed || is_sealed())
                         ? context_.cache.get()
                         : nullptr;
  for_each_chunk(reading->offset, reading->into.slice(0, reading->count), chunk_bytes_,
                 [&](uint64_t offset, const Buffer& piece) {
                   auto done = [reading, bytes = piece.span(),
                                backed = view.grant->backed](Result<size_t> count) {
                     if (count && *count < bytes.size() && backed) count = fail(Error{ENODATA});
                     if (count) std::memset(bytes.data() + *count, 0, bytes.size() - *count);
                     if (reading->join.add(count)) reading->file->finish_attempt(reading);
                   };
                   const uint64_t index = offset / chunk_bytes_;
                   ChunkRead read{view.grant,
                                  {id_, chains_[index % chains_.size()], ChunkIndex(index)},
                                  static_cast<uint32_t>(offset % chunk_bytes_),
                                  piece,
                                  std::move(done)};
                   if (cache == nullptr) return batch.push_back(std::move(read));
                   cache->read(
                       std::move(read),
                       std::min<uint64_t>(chunk_bytes_, view.length - index * chunk_bytes_));
                 });
}

void File::finish_attempt(const std::shared_ptr<Reading>& reading) {
  const Result<>& outcome = reading->join.outcome();
  if (outcome) return reading->finish(reading->count);
  if (outcome.error().code == ENODATA) return load_and_read(reading);
  if (outcome.error().code != ESTALE) return reading->finish(fail(outcome.error()));
  renew_and_read(reading);
}

void File::load_and_read(const std::shared_ptr<Reading>& reading) {
  if (++reading->loads > max_read_loads) {
    return reading->finish(fail(EIO, "inode {} is released as fast as it is loaded", raw(id_)));
  }
  const Reading& wanted = *reading;
  load_range(wanted.file, wanted.epoch, wanted.offset, wanted.offset + wanted.count,
             /*warms=*/false, [this, reading](const Result<uint64_t>& loaded) {
               if (loaded) return read_again(reading);
               if (loaded.error().code == ESTALE) return renew_and_read(reading);
               reading->finish(fail(loaded.error()));
             });
}

void File::renew_and_read(std::shared_ptr<Reading> reading) {
  if (reading->renewals++ == max_read_renewals) {
    return reading->finish(
        fail(EIO, "inode {} keeps being truncated or removed, or the servers' clocks disagree",
             raw(id_)));
  }
  state_->renew_for_reading([this, reading = std::move(reading)](Result<> renewed) {
    renewed ? read_again(reading) : reading->finish(fail(renewed.error()));
  });
}

void File::read_again(const std::shared_ptr<Reading>& reading) {
  DataPath& data = context_.data;
  std::vector<ChunkRead> batch;
  plan_attempt(reading, batch);
  if (!batch.empty()) data.read(std::move(batch));
}

Result<> File::check_write(uint64_t offset, size_t size) const {
  const uint64_t limit = cluster::max_file_bytes(chunk_bytes_);
  if (offset <= limit && size <= limit - offset) return {};
  return fail(EFBIG, "a write of {} bytes at {} passes the limit of {} bytes for this file", size,
              offset, limit);
}

ChunkWrite File::change_at(uint64_t offset, Callback<Epoch> done) const {
  const auto index = static_cast<ChunkIndex>(offset / chunk_bytes_);
  // The locks are asked last, since the wait for a grant can outlast them.
  auto authorize = [&locks = context_.locks, id = id_, state = state_, index](
                       const GrantPtr& refused, Callback<GrantPtr> granted) {
    state->authorize_write(
        index, refused, [&locks, id, granted = std::move(granted)](Result<GrantPtr> grant) mutable {
          if (!grant) return granted(std::move(grant));
          locks.when_safe_to_write(id,
                                   [grant, granted = std::move(granted)](Result<> safe) mutable {
                                     granted(safe ? grant : fail(safe.error()));
                                   });
        });
  };
  return {.key = {id_, chains_[raw(index) % chains_.size()], index},
          .offset = static_cast<uint32_t>(offset % chunk_bytes_),
          .authorize = std::move(authorize),
          .done = std::move(done),
          .before_resend = std::bind_front(&Locks::when_safe_to_write, &context_.locks, id_)};
}

void File::store(uint64_t offset, Buffer data, Callback<Epoch> done) {
  ChunkWrite write = change_at(offset, std::move(done));
  write.data = std::move(data);
  context_.data.write(std::move(write));
}

void File::punch(uint64_t offset, uint32_t size, Callback<Epoch> done) {
  ChunkWrite write = change_at(offset, std::move(done));
  write.punch_bytes = size;
  context_.data.write(std::move(write));
}

void File::wait_for_room(uint64_t end, Room::Verdict verdict, FileState::Ticket earlier,
                         Callback<> done) {
  if (verdict == Room::Verdict::unsure) {
    return state_->ask_for_room(end, [=, this, done = std::move(done)](Result<> claimed) mutable {
      if (claimed || claimed.error().code != EDQUOT) return done(std::move(claimed));
      wait_for_room(end, Room::Verdict::too_large, earlier, std::move(done));
    });
  }
  write_behind_->send_all();
  state_->when_published(earlier, [this, end, done = std::move(done)](Result<> published) mutable {
    if (!published) return done(std::move(published));
    state_->ask_for_room(end, std::move(done));
  });
}

void File::write(uint64_t offset, Buffer data, Callback<> done) {
  const Result<> valid = check_write(offset, data.size());
  if (!valid || data.empty()) return done(valid);

  // The write takes its place in the order now, even if it has to wait for room.
  const auto writing = std::make_shared<Writing>(shared_from_this(), offset, data, std::move(done),
                                                 state_->loss_count());
  for_each_chunk(offset, data, chunk_bytes_,
                 [&](auto&&...) { writing->tickets.push_back(state_->begin_write()); });
  const uint64_t end = offset + data.size();
  const Room::Verdict verdict = state_->claim_room(end);
  if (verdict == Room::Verdict::fits) return store_pieces(writing, {});
  wait_for_room(end, verdict, writing->tickets.front() - 1,
                [this, writing](const Result<>& admitted) { store_pieces(writing, admitted); });
}

// The file may be gone as soon as the last piece is on its way.
void File::store_pieces(const std::shared_ptr<Writing>& writing, const Result<>& admitted) {
  if (!admitted) {
    for (const FileState::Ticket ticket : writing->tickets) state_->finish_write(ticket, {});
    return writing->finish(admitted);
  }
  writing->join.expect(writing->offset, writing->data.size(), chunk_bytes_);
  const Buffer data = std::move(writing->data);
  auto next_ticket = writing->tickets.begin();
  for_each_chunk(writing->offset, data, chunk_bytes_, [&](uint64_t start, const Buffer& piece) {
    const FileState::Ticket ticket = *next_ticket++;
    state_->count_blocks(ticket, blocks_touched(start, piece.size()));
    store(start, piece,
          [state = state_, writing, ticket, end = start + piece.size()](Result<Epoch> epoch) {
            state->finish_write(ticket, {epoch.value_or(Epoch::none), epoch ? end : 0});
            if (!writing->join.add(epoch)) return;
            const auto finish = [state, writing](const Result<>& result) {
              state->release_room();
              writing->finish(result ? state->check_no_loss_since(writing->known_losses) : result);
            };
            if (!writing->join.outcome()) return finish(writing->join.outcome());
            // Even an overwrite is published, since that is what makes mounts drop their caches.
            state->when_published(writing->tickets.back(), finish);
          });
  });
}

Result<> File::flush() {
  return wait_for([&](Callback<> done) { flush(std::move(done)); });
}

void File::flush(Callback<> done) {
  const std::shared_ptr<FileState> state = state_;  // The file may go as soon as `done` has run.
  const uint64_t losses = state->loss_count();
  state->when_published(write_behind_->send_all(),
                        [state, losses, done = std::move(done)](Result<> published) mutable {
                          done(published ? state->check_no_loss_since(losses) : published);
                        });
}

bool File::is_flushed() const { return state_->is_all_published(); }

bool File::was_opened_to_write() const { return state_->was_opened_to_write(); }

}  // namespace spate::client
