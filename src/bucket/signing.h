// Addresses a request to a bucket, and signs it by AWS's Signature Version 4.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "wire/bucket.h"

namespace spate::bucket {

using Fields = std::vector<std::unique_ptr<wire::HttpFieldT>>;

void add_field(Fields& fields, std::string name, std::string value);

// The payload is not signed: an upload has a Content-MD5, which is. A request may name its own
// x-amz-content-sha256. EINVAL for text that could not stay within its header.
Result<wire::SignReplyT> sign(const wire::SignRequestT& request, const wire::BucketT& bucket,
                              const wire::CredentialsT& credentials, WallTime now);

std::string sha256_hex(std::string_view bytes);
std::string md5_base64(std::string_view bytes);

}  // namespace spate::bucket
