// What locks need from the rest of the client. Thread-safe; callbacks may run inside a call.
#pragma once

#include "base/result.h"
#include "wire/lease.h"

namespace spate::client {

class FileTable;
class Session;

// What a renewal's reply proves.
struct LeaseTerm {
  uint64_t incarnation = 0;
  // The uptime until which the lease cannot expire.
  Duration safe_until{};
};

class LockLink {
 public:
  virtual ~LockLink() = default;

  // Goes on while the machine is suspended.
  virtual Duration uptime() const = 0;
  // First gives the request an id, if it has none.
  virtual void send(wire::LockRequestT& request, Callback<wire::LockReplyT> done) = 0;
  // As File::flush() and File::revalidate(), if the file is open.
  virtual void flush(InodeId inode, Callback<> done) = 0;
  virtual Result<> revalidate(InodeId inode) = 0;
};

class SessionLockLink final : public LockLink {
 public:
  SessionLockLink(Session& session, const FileTable& files) : session_(session), files_(files) {}

  Duration uptime() const override;
  void send(wire::LockRequestT& request, Callback<wire::LockReplyT> done) override;
  void flush(InodeId inode, Callback<> done) override;
  Result<> revalidate(InodeId inode) override;

 private:
  Session& session_;
  const FileTable& files_;
};

}  // namespace spate::client
