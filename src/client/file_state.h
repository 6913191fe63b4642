// What a client knows of an open file, and its dealings with the meta servers over it: attributes,
// grants, and the publishing of the length. Thread-safe; callbacks may run inside a call.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "client/chunk_reader.h"
#include "client/write_order.h"

namespace spate::client {

class Session;

class FileState : public std::enable_shared_from_this<FileState> {
 public:
  using Ticket = WriteOrder::Ticket;

  struct ReadView {
    GrantPtr grant;
    uint64_t length;
    Duration age;  // Of what the meta servers last said.
  };

  FileState(Session& session, const wire::OpenReplyT& opened);

  // With the length that this client's own writes have given it.
  wire::InodeT inode() const;
  // Takes note of attributes from any reply, and returns them with that length.
  wire::InodeT observe(wire::InodeT inode);
  void observe(const wire::OpenReplyT& opened);
  // Changes whenever the file's bytes are known to have changed.
  uint64_t generation() const;

  ReadView view_for_reading() const;
  void renew_for_reading(Callback<> done);
  // As ChunkWrite::authorize.
  void authorize_write(ChunkIndex index, const GrantPtr& refused, Callback<GrantPtr> done);

  Ticket begin_write();
  // The application has been told that its bytes up to `end` are written, though they are buffered.
  void promise_length(uint64_t end);
  void finish_write(Ticket ticket, WriteOrder::Extent stored);
  // finish_write() for a promised write that failed.
  void break_promise(Ticket ticket);

  Ticket last_ticket() const;
  // Calls back once every write up to `ticket` has finished; or, further, is published.
  void when_finished(Ticket ticket, Callback<> done);
  void when_published(Ticket ticket, Callback<> done);

 private:
  using Waiters = std::multimap<Ticket, Callback<>>;

  uint64_t length_locked() const;
  void observe_locked(const wire::InodeT& inode);
  void renew(bool for_writing, Callback<> done);
  void send_renewal(bool for_writing, std::unique_lock<std::mutex> lock);
  void advance(std::unique_lock<std::mutex> lock);
  void on_published(Ticket through, const Result<wire::InodeReplyT>& reply);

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

  GrantPtr read_grant_;
  GrantPtr write_grant_;
  uint32_t wanted_reach_ = 1;
  Renewals read_renewals_;
  Renewals write_renewals_;

  WriteOrder order_;
  uint64_t promised_length_ = 0;
  Ticket published_ = 0;
  bool publishing_ = false;
  Waiters finish_waiters_;
  Waiters publish_waiters_;
};

}  // namespace spate::client
