// A meta server's part in links, beside the file system's: it signs requests to buckets, so that
// their secrets stay here, and has storage nodes run the policies that are due. Thread-safe.
#pragma once

#include "bucket/instance_credentials.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"
#include "kv/store.h"
#include "meta/cutter.h"

namespace spate::server {

class LinkService {
 public:
  LinkService(kv::Store& store, io::ClusterKey key, meta::GetRouting routing);
  ~LinkService() { loop_.stop(); }

  // These block.
  Result<wire::SignReplyT> serve(const wire::SignRequestT& request);
  Result<> start_due_policies();

 private:
  kv::Store& store_;
  const meta::GetRouting routing_;
  bucket::InstanceCredentials instance_;
  io::EventLoop loop_{"meta-policies"};
  std::unique_ptr<io::Network> network_;
};

}  // namespace spate::server
