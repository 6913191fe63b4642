// Gives out copies of the store, a part for each request, so that it can be backed up while in use.
#pragma once

#include <map>

#include "base/random.h"
#include "base/thread_pool.h"
#include "io/rpc.h"
#include "kv/engine.h"
#include "server/background_job.h"

namespace spate::server {

class CopyService {
 public:
  // Each may hold a snapshot. One more displaces the one that has been idle longest.
  static constexpr size_t max_copies = 4;

  explicit CopyService(kv::Engine& store) : store_(store) {}

  // Serves wire::CopyRequest. Thread-safe; never blocks.
  void handle(io::Request request, Callback<io::Reply> done);

 private:
  struct OpenCopy {
    // Null once it is complete.
    std::unique_ptr<kv::Copy> copy;
    uint64_t snapshot = unique_id();
    std::shared_ptr<const io::Peer> peer;
    uint64_t parts_given = 0;
    Buffer last_reply;
    TimePoint used_at;
  };

  Result<io::Reply> answer(const io::Request& call);
  static Result<> advance(OpenCopy& open);
  void drop_idle();

  kv::Engine& store_;
  // These belong to the worker.
  std::map<uint64_t, OpenCopy> copies_;
  ThreadPool worker_{"meta-copy", 1};
  BackgroundJob sweep_job_{"ending copies", 10s, [this] {
                             worker_.post([this] { drop_idle(); });
                             return false;
                           }};
};

}  // namespace spate::server
