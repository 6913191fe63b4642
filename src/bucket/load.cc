#include "bucket/load.h"

#include <cerrno>

#include "bucket/chunks.h"
#include "client/backing.h"
#include "io/rpc.h"

namespace spate::bucket {
namespace {

// Whoever asked tries again until their own deadline.
constexpr Duration load_patience = 3s;
constexpr int64_t min_touch_interval_s = 60;

// This client's deadline is short, and says nothing of the asker's.
template <class T>
Result<T> from_cluster(Result<T> result) {
  if (!result && result.error().code == EIO) result.error().code = EAGAIN;
  return result;
}

Result<> from_bucket(Result<> result) {
  if (result || io::is_transient(result.error())) return result;
  const Error& error = result.error();
  if (error.code != ESTALE && error.code != ENOENT) return fail(EIO, "{}", error.message);
  return fail(
      EIO, "the object has changed or gone since it was listed, so run 'spate link --refresh': {}",
      error.message);
}

}  // namespace

Result<uint64_t> load_segment(client::Client& client, const wire::LoadRequestT& request,
                              Allowance& memory, const std::atomic<bool>& stop) {
  const auto ask = [&](wire::ObjectAction action, uint64_t bytes) {
    return from_cluster(client::ask_about_object(
        client.context(), {.inode = request.inode, .action = action, .bytes = bytes}));
  };
  const wire::ObjectReplyT shown = SPATE_TRY(ask(wire::ObjectAction::show, 0));
  if (!shown.inode->backed || !shown.object || request.epoch < shown.grant->epoch) {
    return fail(ESTALE, "inode {} has changed, or is no longer backed by an object",
                raw(request.inode));
  }
  const Chunks before = SPATE_TRY(from_cluster(Chunks::of(client, shown)));
  const uint32_t chunk_bytes = before.chunk_bytes();
  const uint64_t first = std::min(request.offset / chunk_bytes, before.count());
  const uint64_t end =
      std::min(first + wire::segment_bytes(chunk_bytes) / chunk_bytes, before.count());
  const std::vector<uint64_t> missing = SPATE_TRY(from_cluster(before.find_missing(first, end)));
  if (missing.empty()) {
    const int64_t age_s = unix_seconds(std::chrono::system_clock::now()) - shown.object->loaded_s;
    if (request.warms && age_s >= min_touch_interval_s)
      SPATE_TRY(ask(wire::ObjectAction::touch, 0));
    return 0;
  }

  const Buffer bytes = memory.take((missing.back() - missing.front()) * chunk_bytes +
                                   before.length_of(missing.back()));
  const wire::ObjectRecordT& object = *shown.object;
  const S3 s3 = s3_of(client, {}, shown.inode->bucket_link, load_patience, &stop);
  SPATE_TRY(
      from_bucket(s3.get(object.key, object.etag, missing.front() * chunk_bytes, bytes.span())));
  const wire::ObjectReplyT granted = SPATE_TRY(ask(wire::ObjectAction::load, bytes.size()));
  // The file may have been rewritten and released since.
  if (granted.grant->epoch != shown.grant->epoch)
    return fail(EAGAIN, "the file has changed meanwhile");
  SPATE_TRY(
      from_cluster(SPATE_TRY(from_cluster(Chunks::of(client, granted))).write(missing, bytes)));
  return bytes.size();
}

}  // namespace spate::bucket
