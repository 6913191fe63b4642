// A directory's link to a bucket, as the client of a command or of a storage node uses it.
#pragma once

#include <atomic>

#include "bucket/s3.h"
#include "client/backing.h"
#include "client/client.h"

namespace spate::bucket {

// Hears how long work goes, from any thread.
class Observer {
 public:
  virtual ~Observer() = default;

  // `verb` is such as "exported". No other call is under way.
  virtual void on_step(const std::string& verb) = 0;
  virtual void on_file() = 0;
  virtual void on_bytes(uint64_t count) = 0;
  // The work goes on after either. Only the second makes it a failure.
  virtual void on_remark(const std::string& text) = 0;
  virtual void on_failure(const Error& error) = 0;
};

struct Job {
  client::Client& client;
  wire::CallerT caller;
  Observer& observer;
  const std::atomic<bool>* stop = nullptr;
};

// Has the meta servers sign its requests.
S3 s3_of(client::Client& client, const wire::CallerT& caller, InodeId link, Duration patience,
         const std::atomic<bool>* stop);

// Fills in the caller.
Result<wire::BucketReplyT> ask_about_link(const Job& job, wire::BucketRequestT request);
Result<wire::BucketReplyT> show_link(const Job& job, InodeId directory);
Result<wire::ObjectReplyT> ask_about_object(const Job& job, const client::ObjectStep& step);

// Keeps the imports and the exports of one link from running side by side.
class LinkLock {
 public:
  // EBUSY if it is still taken after `patience`.
  static Result<std::unique_ptr<LinkLock>> take(const Job& job, InodeId link, Duration patience);
  LinkLock(client::Client& client, InodeId link) : client_(client), link_(link) {}
  LinkLock(const LinkLock&) = delete;
  ~LinkLock();

  // Fails once the client's lease has expired.
  Result<> check() const;

 private:
  client::Client& client_;
  const InodeId link_;
};

struct Imported {
  uint64_t objects = 0;
  uint64_t added = 0;
  uint64_t replaced = 0;
  uint64_t removed = 0;
  uint64_t skipped = 0;
};

// Gives the link's directory a file for each object that has none. `refresh` is as in
// ImportRequest. Keys that are skipped are remarked on.
Result<Imported> import_listing(const Job& job, InodeId link, bool refresh, uint32_t umask);

}  // namespace spate::bucket
