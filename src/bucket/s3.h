// The operations of S3 on the objects under one prefix. They block, and try again with a growing
// pause while the server is busy or out of reach. Thread-safe.
//
// Errors: ENOENT for no such object, ESTALE for one that is not the one expected, EACCES, EAGAIN
// once the patience has run out, and otherwise EIO.
#pragma once

#include <functional>
#include <optional>

#include "bucket/http.h"

namespace spate::bucket {

struct ObjectInfo {
  std::string etag;
  uint64_t length = 0;
  std::string mark;  // As given to an upload.
};

struct Listing {
  std::vector<wire::ListedObjectT> objects;
  std::string next;  // Empty on the last page.
};

// What a new object is to be like.
struct Target {
  std::string key;
  // The ETag that it replaces, or empty if there must be no object. Servers that lack conditional
  // writes replace whatever is there.
  std::string replaces;
  std::string mark;
};

class S3 {
 public:
  // It is given a request without a caller or a link.
  using Signer = std::function<Result<wire::SignReplyT>(wire::SignRequestT)>;

  S3(Signer signer, Duration patience, const std::atomic<bool>* stop = nullptr)
      : signer_(std::move(signer)), patience_(patience), stop_(stop) {}

  // Gives the bucket's region if it is not the one that was asked, and otherwise nothing.
  Result<std::string> probe() const;
  Result<Listing> list(const std::string& next) const;
  Result<std::optional<ObjectInfo>> head(const std::string& key) const;
  Result<> get(const std::string& key, const std::string& etag, uint64_t offset,
               std::span<std::byte> into) const;

  // The server checks all that is uploaded against its MD5. Those that make an object, or a part of
  // one, give its ETag.
  Result<std::string> put(const Target& target, std::string_view bytes) const;
  Result<std::string> begin_upload(const Target& target) const;
  // Parts count from 1.
  Result<std::string> put_part(const std::string& key, const std::string& upload, size_t number,
                               std::string_view bytes) const;
  Result<std::string> end_upload(const Target& target, const std::string& upload,
                                 const std::vector<std::string>& etags) const;
  Result<> abort_upload(const std::string& key, const std::string& upload) const;

 private:
  struct Call {
    wire::SignRequestT request;
    std::string_view body;
    std::span<std::byte> into;
    // What the link's keys begin with, and the whole URL for messages. Set once it is signed.
    std::string prefix;
    std::string region;
    std::string shown;
  };

  // Gives any response but those that are worth another try.
  Result<HttpResponse> exchange(Call& call) const;
  // Gives only a success.
  Result<HttpResponse> send(Call& call) const;
  Result<HttpResponse> send_conditionally(Call& call, const std::string& replaces) const;

  const Signer signer_;
  const Duration patience_;
  const std::atomic<bool>* const stop_;
};

}  // namespace spate::bucket
