#include "client/file_state.h"

#include "client/session.h"

namespace spate::client {
namespace {

constexpr Duration room_lifetime = 1s;

void take_through(std::multimap<uint64_t, Callback<>>& waiters, uint64_t ticket,
                  std::vector<Callback<>>& into) {
  while (!waiters.empty() && waiters.begin()->first <= ticket) {
    into.push_back(std::move(waiters.extract(waiters.begin()).mapped()));
  }
}

}  // namespace

std::unexpected<Error> fail_as_sealed(InodeId inode) {
  return fail(EPERM, "inode {} was sealed while it was open for writing", raw(inode));
}

FileState::FileState(Session& session, QuotaTrees& quota_trees, const wire::OpenReplyT& opened)
    : session_(session), room_(quota_trees) {
  observe(opened);
}

// Then no write of this client can become part of the file.
bool FileState::is_frozen_locked() const {
  return !inode_.seals.empty() && (!write_grant_ || write_grant_->epoch < inode_.epoch);
}

uint64_t FileState::length_locked() const {
  if (is_frozen_locked()) return inode_.length;
  const WriteOrder::Extent stored = order_.stored();
  return std::max({inode_.length, promised_length_, stored.epoch == inode_.epoch ? stored.end : 0});
}

wire::InodeT FileState::inode_locked() const {
  wire::InodeT inode = inode_;
  if (is_frozen_locked()) return inode;
  inode.length = length_locked();
  const uint64_t unpublished_bytes = order_.begun_bytes() - published_.written_bytes;
  inode.allocated_bytes = std::min(inode.length, inode.allocated_bytes + unpublished_bytes);
  // Not the time of each write: every new mtime makes the kernel drop the file's pages.
  if (order_.issued() > published_.ticket) {
    inode.mtime_ns = inode.ctime_ns = std::max(first_unpublished_ns_, inode.ctime_ns);
  }
  return inode;
}

wire::InodeT FileState::inode() const {
  const std::lock_guard lock(mutex_);
  return inode_locked();
}

// Replies can overtake each other.
void FileState::observe_locked(const wire::InodeT& inode) {
  if (inode.data_version < inode_.data_version) return;
  if (inode.data_version > inode_.data_version) ++generation_;
  const uint32_t reach = std::max(inode_.write_reach, inode.write_reach);
  const Epoch sealed_epoch = std::max(inode_.sealed_epoch, inode.sealed_epoch);
  if (sealed_epoch > inode_.sealed_epoch) drop_unpublished_locked();
  inode_ = inode;
  inode_.write_reach = reach;
  inode_.sealed_epoch = sealed_epoch;
  observed_at_ = session_.scheduler().now();
  room_.track(inode_.length, length_locked());
}

// They are forgotten, so that whoever opens the file after it is unsealed starts clean.
void FileState::drop_unpublished_locked() {
  if (order_.issued() == published_.ticket) return;
  ++loss_count_;
  order_.disown_from(order_.retired() + 1);
  promised_length_ = 0;
  published_ = {order_.retired(), order_.retired_bytes(), punched_bytes_};
}

// A reply that was overtaken does not allow for the growth since.
void FileState::hear_room_locked(const wire::InodeT& inode, std::optional<uint64_t> room_bytes) {
  if (room_bytes && inode_.length > inode.length) {
    *room_bytes -= std::min(*room_bytes, inode_.length - inode.length);
  }
  room_.hear(inode.tree, room_bytes, session_.scheduler().now());
}

wire::InodeT FileState::observe(wire::InodeT inode) {
  const std::lock_guard lock(mutex_);
  observe_locked(inode);
  return inode_locked();
}

void FileState::observe(const wire::InodeReplyT& reply) {
  const std::lock_guard lock(mutex_);
  observe_locked(*reply.inode);
  hear_room_locked(*reply.inode, reply.room_bytes);
}

void FileState::observe(const wire::OpenReplyT& opened) {
  const auto grant = std::make_shared<const wire::GrantT>(*opened.grant);
  const std::lock_guard lock(mutex_);
  observe_locked(*opened.inode);
  if (grant->write_reach > 0) hear_room_locked(*opened.inode, opened.room_bytes);
  if (!read_grant_ || grant->epoch >= read_grant_->epoch) read_grant_ = grant;
  const auto rank = [](const GrantPtr& of) { return std::pair(of->epoch, of->write_reach); };
  if (grant->write_reach > 0 && (!write_grant_ || rank(grant) >= rank(write_grant_))) {
    write_grant_ = grant;
  }
}

void FileState::forget_void_write_grant() {
  const std::lock_guard lock(mutex_);
  if (write_grant_ && write_grant_->epoch < inode_.sealed_epoch) write_grant_.reset();
}

uint64_t FileState::generation() const {
  const std::lock_guard lock(mutex_);
  return generation_;
}

bool FileState::is_backed() const {
  const std::lock_guard lock(mutex_);
  return inode_.backed;
}

std::vector<uint64_t> FileState::seals() const {
  const std::lock_guard lock(mutex_);
  return inode_.seals;
}

Epoch FileState::sealed_epoch() const {
  const std::lock_guard lock(mutex_);
  return inode_.sealed_epoch;
}

uint64_t FileState::loss_count() const {
  const std::lock_guard lock(mutex_);
  return loss_count_;
}

void FileState::count_loss() {
  const std::lock_guard lock(mutex_);
  ++loss_count_;
}

Result<> FileState::check_no_loss_since(uint64_t count) const {
  const std::lock_guard lock(mutex_);
  if (loss_count_ != count) return fail_as_sealed(inode_.id);
  return {};
}

bool FileState::was_opened_to_write() const {
  const std::lock_guard lock(mutex_);
  return write_grant_ != nullptr;
}

FileState::ReadView FileState::view_for_reading() const {
  const std::lock_guard lock(mutex_);
  return {read_grant_, length_locked(), session_.scheduler().now() - observed_at_,
          read_grant_->epoch == inode_.epoch};
}

void FileState::renew_for_reading(Callback<> done) { renew(false, std::move(done)); }

void FileState::authorize_write(ChunkIndex index, const GrantPtr& refused,
                                Callback<GrantPtr> done) {
  std::unique_lock lock(mutex_);
  const uint32_t width = inode_.layout.stripe_width();
  const uint32_t stripe_position = raw(index) % width;
  if (const GrantPtr grant = write_grant_; grant && grant != refused &&
                                           grant->epoch >= inode_.epoch &&
                                           grant->write_reach > stripe_position) {
    lock.unlock();
    return done(grant);
  }
  // A file of one chunk is removed from one chain. Any other asks for its whole stripe, once.
  if (stripe_position > 0) wanted_reach_ = width;
  lock.unlock();
  renew(true, [this, done = std::move(done)](Result<> renewed) mutable {
    if (!renewed) return done(fail(renewed.error()));
    std::unique_lock granted(mutex_);
    const GrantPtr grant = write_grant_;
    granted.unlock();
    done(grant);
  });
}

void FileState::renew(bool for_writing, Callback<> done) {
  std::unique_lock lock(mutex_);
  Renewals& renewals = for_writing ? write_renewals_ : read_renewals_;
  renewals.waiting.push_back(std::move(done));
  if (!renewals.under_way) send_renewal(for_writing, std::move(lock));
}

void FileState::send_renewal(bool for_writing, std::unique_lock<std::mutex> lock) {
  Renewals& renewals = for_writing ? write_renewals_ : read_renewals_;
  std::vector<Callback<>> waiting = std::exchange(renewals.waiting, {});
  renewals.under_way = !waiting.empty();
  if (waiting.empty()) return;
  wire::GrantRequestT request;
  request.inode = inode_.id;
  request.write_reach = for_writing ? wanted_reach_ : 0;
  request.can_load = true;
  lock.unlock();

  session_.call(request, [self = shared_from_this(), for_writing, reach = request.write_reach,
                          waiting = std::move(waiting)](Result<wire::OpenReplyT> reply) mutable {
    const Result<> renewed = reply ? self->on_renewed(reach, *reply) : fail(reply.error());
    self->send_renewal(for_writing, std::unique_lock(self->mutex_));
    for (Callback<>& done : waiting) done(renewed);
  });
}

// Only a new open may write past a sealing, which has cut off what the old grant wrote last.
Result<> FileState::on_renewed(uint32_t wanted_reach, const wire::OpenReplyT& reply) {
  if (reply.grant->write_reach < wanted_reach) return fail(EIO, "the grant is too narrow");
  if (wanted_reach > 0) {
    const std::lock_guard lock(mutex_);
    if (write_grant_ && write_grant_->epoch < reply.inode->sealed_epoch) {
      observe_locked(*reply.inode);
      return fail_as_sealed(inode_.id);
    }
  }
  observe(reply);
  return {};
}

Room::Verdict FileState::claim_room(uint64_t end) {
  const std::lock_guard lock(mutex_);
  return room_.claim(end, session_.scheduler().now() - room_lifetime);
}

void FileState::ask_for_room(uint64_t end, Callback<> done) {
  renew(true, [this, end, done = std::move(done)](Result<> renewed) mutable {
    if (!renewed) return done(std::move(renewed));
    std::unique_lock lock(mutex_);
    const Room::Verdict verdict = room_.claim(end, TimePoint::min());
    lock.unlock();
    if (verdict == Room::Verdict::fits) return done({});
    done(fail(EDQUOT, "a directory's quota leaves no room for the file to reach {} bytes", end));
  });
}

void FileState::release_room() {
  const std::lock_guard lock(mutex_);
  room_.release();
}

FileState::Ticket FileState::begin_write() {
  const std::lock_guard lock(mutex_);
  if (order_.issued() == published_.ticket) {
    first_unpublished_ns_ = unix_nanoseconds(session_.scheduler().wall_time());
  }
  return order_.begin();
}

void FileState::count_blocks(Ticket ticket, size_t blocks) {
  if (blocks == 0) return;
  const std::lock_guard lock(mutex_);
  order_.count_bytes(ticket, uint64_t{blocks} * block_bytes);
}

void FileState::promise_length(uint64_t end) {
  const std::lock_guard lock(mutex_);
  promised_length_ = std::max(promised_length_, end);
  room_.track(inode_.length, length_locked());
}

void FileState::finish_write(Ticket ticket, WriteOrder::Extent stored) {
  std::unique_lock lock(mutex_);
  order_.finish(ticket, stored);
  ++generation_;
  if (order_.retired() == order_.issued()) promised_length_ = 0;
  room_.track(inode_.length, length_locked());
  advance(std::move(lock));
}

void FileState::break_promise(Ticket ticket) {
  {
    const std::lock_guard lock(mutex_);
    order_.disown_from(ticket);
  }
  finish_write(ticket, {});
}

void FileState::note_punch(uint64_t freed_bytes) {
  std::unique_lock lock(mutex_);
  punched_bytes_ += freed_bytes;
  const Ticket ticket = order_.begin();
  const Epoch epoch = inode_.epoch;
  lock.unlock();
  finish_write(ticket, {epoch, 0});
}

FileState::Ticket FileState::last_ticket() const {
  const std::lock_guard lock(mutex_);
  return order_.issued();
}

bool FileState::is_all_published() const {
  const std::lock_guard lock(mutex_);
  return order_.issued() == published_.ticket;
}

void FileState::when_finished(Ticket ticket, Callback<> done) {
  std::unique_lock lock(mutex_);
  finish_waiters_.emplace(ticket, std::move(done));
  advance(std::move(lock));
}

void FileState::when_published(Ticket ticket, Callback<> done) {
  std::unique_lock lock(mutex_);
  publish_waiters_.emplace(ticket, std::move(done));
  advance(std::move(lock));
}

// One request is under way at a time, and speaks for every write retired when it was made.
void FileState::advance(std::unique_lock<std::mutex> lock) {
  const Ticket retired = order_.retired();
  const WriteOrder::Extent stored = order_.stored();
  const Mark mark{retired, order_.retired_bytes(), punched_bytes_};
  if (stored.epoch == Epoch::none || stored.epoch < inode_.sealed_epoch) {  // Nothing to publish.
    published_.ticket = retired;
    published_.written_bytes = mark.written_bytes;
  }
  std::vector<Callback<>> ready;
  take_through(finish_waiters_, retired, ready);
  take_through(publish_waiters_, published_.ticket, ready);

  if (!publishing_ && !publish_waiters_.empty() && publish_waiters_.begin()->first <= retired) {
    publishing_ = true;
    wire::PublishRequestT request;
    request.inode = inode_.id;
    request.epoch = stored.epoch;
    request.length = stored.end;
    request.written_bytes = mark.written_bytes - published_.written_bytes;
    request.punched_bytes = mark.punched_bytes - published_.punched_bytes;
    session_.call(request, [self = shared_from_this(), mark](Result<wire::InodeReplyT> reply) {
      self->on_published(mark, reply);
    });
  }
  lock.unlock();
  for (Callback<>& done : ready) done({});
}

void FileState::on_published(Mark through, const Result<wire::InodeReplyT>& reply) {
  std::vector<Callback<>> failed;
  std::unique_lock lock(mutex_);
  publishing_ = false;
  if (reply) {
    observe_locked(*reply->inode);
    hear_room_locked(*reply->inode, reply->room_bytes);
    if (through.ticket > published_.ticket) published_ = through;
  } else {
    take_through(publish_waiters_, through.ticket, failed);
  }
  advance(std::move(lock));
  for (Callback<>& done : failed) done(fail(reply.error()));
}

}  // namespace spate::client
