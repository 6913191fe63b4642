// The procedures and limits of directories that are linked to buckets.
#pragma once

#include <algorithm>

#include "wire/bucket_generated.h"
#include "wire/meta.h"

namespace spate::wire {

inline constexpr size_t max_bucket_links = 1024;
inline constexpr size_t max_object_key_bytes = 1024;
inline constexpr size_t max_etag_bytes = 256;
inline constexpr size_t max_imported_objects = 256;  // In one request.
inline constexpr size_t max_certificate_bytes = 32 * kib;

// What is loaded from a bucket at a time: whole chunks, and enough of them to be worth a request.
constexpr uint64_t segment_bytes(uint32_t chunk_bytes) {
  return std::max<uint64_t>(chunk_bytes, 8 * mib);
}

// Whether the object holds all that the file does.
inline bool is_same_as_object(const InodeT& file, const ObjectRecordT& object) {
  return file.backed || file.data_version == object.data_version;
}

template <>
struct Procedure<BucketRequestT> : ProcedureIs<Method::bucket, BucketReplyT> {};
template <>
struct Procedure<ImportRequestT> : ProcedureIs<Method::import_objects, ImportReplyT> {};
template <>
struct Procedure<ObjectRequestT> : ProcedureIs<Method::object, ObjectReplyT> {};
template <>
struct Procedure<SignRequestT> : ProcedureIs<Method::sign, SignReplyT> {};
template <>
struct Procedure<LoadRequestT> : ProcedureIs<Method::load, LoadReplyT> {};
template <>
struct Procedure<RunPolicyRequestT> : ProcedureIs<Method::run_policy, EmptyT> {};

}  // namespace spate::wire
