// What a client knows of an open file, and its dealings with the meta servers over it: attributes,
// grants, room under a quota, and the publishing of the length. Thread-safe; callbacks may run
// inside a call.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "client/chunk_reader.h"
#include "client/room.h"
#include "client/write_order.h"

namespace spate::client {

class Session;

// Each renewal of one read means that the file was truncated under it once more, as when every
// rank of a job sets the size.
inline constexpr unsigned max_read_renewals = 256;

std::unexpected<Error> fail_as_sealed(InodeId inode);

class FileState : public std::enable_shared_from_this<FileState> {
 public:
  using Ticket = WriteOrder::Ticket;

  struct ReadView {
    GrantPtr grant;
    uint64_t length;
    Duration age;  // Of what the meta servers last said.
    bool is_grant_current;
  };

  FileState(Session& session, QuotaTrees& quota_trees, const wire::OpenReplyT& opened);

  // With the length, space and times that this client's own writes have given it.
  wire::InodeT inode() const;
  // Takes note of attributes from any reply, and returns them likewise.
  wire::InodeT observe(wire::InodeT inode);
  void observe(const wire::OpenReplyT& opened);
  // For a reply that says how much room there is.
  void observe(const wire::InodeReplyT& reply);
  // Changes whenever the file's bytes are known to have changed.
  uint64_t generation() const;

  bool is_backed() const;
  // After a new open to write, which brings no grant of its own if the file is backed.
  void forget_void_write_grant();
  std::vector<uint64_t> seals() const;
  // Rises when the file is sealed, and stays when it is unsealed.
  Epoch sealed_epoch() const;
  // Sealing drops the writes that are not published yet. A writer takes the count of such losses
  // before it writes, and gets EPERM from the check after any more.
  uint64_t loss_count() const;
  void count_loss();
  Result<> check_no_loss_since(uint64_t count) const;
  bool was_opened_to_write() const;

  ReadView view_for_reading() const;
  void renew_for_reading(Callback<> done);
  // As ChunkWrite::authorize.
  void authorize_write(ChunkIndex index, const GrantPtr& refused, Callback<GrantPtr> done);

  // As Room::claim() and Room::release(). ask_for_room() claims by what the meta servers say now,
  // or fails with EDQUOT.
  Room::Verdict claim_room(uint64_t end);
  void ask_for_room(uint64_t end, Callback<> done);
  void release_room();

  Ticket begin_write();
  // An unfinished write takes so many blocks more.
  void count_blocks(Ticket ticket, size_t blocks);
  // The application has been told that its bytes up to `end` are written, though they are buffered.
  void promise_length(uint64_t end);
  void finish_write(Ticket ticket, WriteOrder::Extent stored);
  // finish_write() for a promised write that failed.
  void break_promise(Ticket ticket);
  // Counts as a finished write that leaves the length alone.
  void note_punch(uint64_t freed_bytes);

  Ticket last_ticket() const;
  bool is_all_published() const;
  // Calls back once every write up to `ticket` has finished; or, further, is published.
  void when_finished(Ticket ticket, Callback<> done);
  void when_published(Ticket ticket, Callback<> done);

 private:
  using Waiters = std::multimap<Ticket, Callback<>>;

  // How far a publish goes. The bytes are totals since the file was opened.
  struct Mark {
    Ticket ticket = 0;
    uint64_t written_bytes = 0;
    uint64_t punched_bytes = 0;
  };

  bool is_frozen_locked() const;
  uint64_t length_locked() const;
  wire::InodeT inode_locked() const;
  void observe_locked(const wire::InodeT& inode);
  void drop_unpublished_locked();
  void hear_room_locked(const wire::InodeT& inode, std::optional<uint64_t> room_bytes);
  void renew(bool for_writing, Callback<> done);
  void send_renewal(bool for_writing, std::unique_lock<std::mutex> lock);
  Result<> on_renewed(uint32_t wanted_reach, const wire::OpenReplyT& reply);
  void advance(std::unique_lock<std::mutex> lock);
  void on_published(Mark through, const Result<wire::InodeReplyT>& reply);

  // Callers who need a grant newer than their call, gathered behind the request under way.
  struct Renewals {
    std::vector<Callback<>> waiting;
    bool under_way = false;
  };

  Session& session_;
  mutable std::mutex mutex_;
  wire::InodeT inode_;
  TimePoint observed_at_;
  uint64_t generation_ = 0;
  uint64_t loss_count_ = 0;

  GrantPtr read_grant_;
  GrantPtr write_grant_;
  uint32_t wanted_reach_ = 1;
  Renewals read_renewals_;
  Renewals write_renewals_;

  WriteOrder order_;
  uint64_t promised_length_ = 0;
  uint64_t punched_bytes_ = 0;
  int64_t first_unpublished_ns_ = 0;
  Room room_;
  Mark published_;
  bool publishing_ = false;
  Waiters finish_waiters_;
  Waiters publish_waiters_;
};

}  // namespace spate::client
