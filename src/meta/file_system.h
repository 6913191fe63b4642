// The file system as a meta server offers it: each request of wire/meta.h, run to its answer.
// All its state is in the store. Thread-safe; calls block.
#pragma once

#include "io/clock.h"
#include "kv/store.h"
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

  // Errors name the path. After EAGAIN, the same request should be sent again.
  template <class Request>
  Result<wire::ReplyTo<Request>> serve(const Request& request);
  Result<wire::LookupsReplyT> serve(const wire::LookupsRequestT& request);
  Result<wire::LeaseReplyT> serve(const wire::LeaseRequestT& request);
  Result<wire::LockReplyT> serve(const wire::LockRequestT& request);

 private:
  template <class Request>
  Result<wire::ReplyTo<Request>> run_with_cuts(const Request& request);
  template <class Request>
  Result<wire::ReplyTo<Request>> run_transaction(const Request& request,
                                                 std::optional<InodeId>& unfinished_cut);

  kv::Store& store_;
  const io::Clock& clock_;
  Truncator& truncator_;
  const GetRouting routing_;
  InodeIds ids_;
};

}  // namespace spate::meta
