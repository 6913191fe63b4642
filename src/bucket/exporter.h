// Makes a link's bucket hold its files, as plain objects. It never replaces an object that another
// writer made, nor one that holds the only copy of a file. Thread-safe. It blocks.
#pragma once

#include "base/thread_pool.h"
#include "bucket/allowance.h"
#include "bucket/link.h"

namespace spate::bucket {

class Exporter {
 public:
  enum class Outcome { was_exported, exported, is_changing };

  Exporter(const Job& job, const S3& s3, InodeId link) : job_(job), s3_(s3), link_(link) {}

  Result<Outcome> export_file(InodeId file, const std::string& key);

 private:
  Result<Outcome> attempt(InodeId id, const std::string& key);
  // Recalls the other files that rely on the object with the ETag `replaces`.
  Result<wire::ObjectReplyT> begin(InodeId id, const std::string& key,
                                   const std::string& replaces) const;
  Result<Target> aim(const std::string& key, const wire::KeyRecordT& known) const;
  Result<Buffer> read(client::File& file, uint64_t offset, uint64_t size);
  Result<std::string> upload(client::File& file, uint64_t length, const Target& target);
  Result<std::vector<std::string>> upload_parts(client::File& file, uint64_t length,
                                                const std::string& key, const std::string& upload);

  const Job& job_;
  const S3& s3_;
  const InodeId link_;
  Allowance memory_{256 * mib};
  ThreadPool part_threads_{"spate-upload", 16};
};

}  // namespace spate::bucket
