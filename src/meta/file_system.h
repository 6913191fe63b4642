// The file system as a meta server offers it: each request of wire/meta.h, run to its answer.
// All its state is in the store. Thread-safe.
#pragma once

#include <atomic>

#include "io/clock.h"
#include "kv/store.h"
#include "meta/combiner.h"
#include "meta/inode_ids.h"
#include "meta/truncator.h"
#include "wire/meta.h"

namespace spate::meta {

// EPROTONOSUPPORT if a newer release made the file system. Writes nothing.
Result<> check_format(kv::Store& store);

// Makes the root directory if the store has none. Fails as check_format() does.
Result<> prepare_store(kv::Store& store, WallTime now, uint32_t root_uid, uint32_t root_gid);

class FileSystem {
 public:
  FileSystem(kv::Store& store, const io::Clock& clock, Truncator& truncator, GetRouting routing);

  // These block. Errors name the path. After EAGAIN, the same request should be sent again.
  template <class Request>
  Result<wire::ReplyTo<Request>> serve(const Request& request);
  Result<wire::LookupsReplyT> serve(const wire::LookupsRequestT& request);
  Result<wire::LeaseReplyT> serve(const wire::LeaseRequestT& request);
  Result<wire::LockReplyT> serve(const wire::LockRequestT& request);

  // Serves an encoded request without blocking, if it is small and of a common kind, and the store
  // has what it needs at hand. Otherwise `done` gets EAGAIN, and the request is for serve(). `done`
  // runs inside this call or on a thread of the store, and must not block.
  void serve_promptly(wire::Method method, const Buffer& message, Callback<Buffer> done);

  // Sets the pace of renewals by how many clients hold leases.
  void note_clients(size_t count) { clients_ = count; }

 private:
  template <class Request>
  Result<wire::ReplyTo<Request>> run_with_cuts(const Request& request);
  template <class Request>
  Result<wire::ReplyTo<Request>> run_transaction(const Request& request,
                                                 std::optional<InodeId>& unfinished_cut);
  Result<wire::InodeReplyT> run_transaction(const wire::PublishRequestT& request,
                                            std::optional<InodeId>& unfinished_cut);
  Result<wire::LeaseReplyT> renew(kv::Transaction& transaction, const wire::LeaseRequestT& request);

  template <class Request>
  void commit_promptly(const Buffer& message, Callback<Buffer> done);
  // Each gives the encoded reply, which holds once the transaction has committed.
  template <class Request>
  Result<Buffer> attempt(kv::Transaction& transaction, const Request& request,
                         int64_t grant_expires_s);
  Result<Buffer> attempt(kv::Transaction& transaction, const wire::LookupsRequestT& request,
                         int64_t grant_expires_s);
  Result<Buffer> attempt(kv::Transaction& transaction, const wire::LeaseRequestT& request,
                         int64_t grant_expires_s);

  kv::Store& store_;
  const io::Clock& clock_;
  Truncator& truncator_;
  const GetRouting routing_;
  InodeIds ids_;
  Combiner publishes_{store_};
  std::atomic<size_t> clients_ = 0;
};

}  // namespace spate::meta
