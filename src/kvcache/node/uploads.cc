#include "kvcache/node/uploads.h"

#include <cerrno>
#include <cstring>

#include "io/fan_in.h"

namespace spate::kvcache {
namespace {

constexpr Duration upload_patience = 30s;
// Far more than the server's memory for requests can hold, so only abandoned ones reach it.
constexpr size_t max_uploads = 256 * 1024;

static_assert(wire::parts_in(wire::max_cache_value_bytes) < 64);

// The bytes [offset, offset + length) of `bytes` padded with zeros to whole blocks.
std::vector<Buffer> padded_slice(const Buffer& bytes, size_t offset, size_t length) {
  const size_t whole = std::min(offset + length, round_down(bytes.size(), block_bytes)) - offset;
  std::vector<Buffer> pieces;
  if (whole > 0) pieces.push_back(bytes.slice(offset, whole));
  if (whole < length) {
    const Buffer& tail = pieces.emplace_back(Buffer::allocate_pages(block_bytes));
    std::memset(tail.data(), 0, block_bytes);
    std::memcpy(tail.data(), bytes.data() + offset + whole, bytes.size() - offset - whole);
  }
  return pieces;
}

}  // namespace

Result<Uploads::Upload*> Uploads::find_or_begin(CacheId cache, const wire::CachePut& put) {
  if (const auto found = uploads_.find(put.upload()); found != uploads_.end()) {
    Upload& upload = found->second;
    if (upload.cache == cache && upload.key == put.key() && upload.value == put.value() &&
        (upload.parts_due >> put.part() & 1) != 0) {
      return &upload;
    }
    return fail(EINVAL, "part {} does not belong with the others of its value", put.part());
  }
  if (uploads_.size() >= max_uploads) return fail(EAGAIN, "too many values are on their way");
  waiting_.push_back(put.upload());
  Upload& upload = uploads_[put.upload()];
  upload.cache = cache;
  upload.key = put.key();
  upload.value = put.value();
  upload.parts_due = (uint64_t{1} << wire::parts_in(put.value().length())) - 1;
  return &upload;
}

void Uploads::add_part(CacheId cache, const wire::CachePut& put, Buffer bytes, Callback<> done) {
  const Result<Upload*> found = find_or_begin(cache, put);
  if (!found) return done(fail(found.error()));
  Upload& upload = **found;
  upload.heard_at = scheduler_.now();
  upload.parts_due &= ~(uint64_t{1} << put.part());
  Part part{put.part(), std::move(bytes), std::move(done)};
  if (upload.failure) return part.done(advance(put.upload()));
  if (upload.extents) return write(put.upload(), upload, std::move(part));
  upload.unplaced.push_back(std::move(part));
  place_waiting();
}

std::optional<Result<Extents>> Uploads::find_room(uint64_t blocks) {
  while (blocks <= room_.limit_blocks()) {
    if (std::optional<Extents> extents = room_.take(blocks)) return *std::move(extents);
    if (room_.is_resizing() || (room_.is_over_limit() && inventory_.size() > 0)) {
      return std::nullopt;
    }
    if (!inventory_.displace()) break;
  }
  return fail(ENOSPC, "the disk has no room for caches beside its files");
}

void Uploads::place_waiting() {
  while (!waiting_.empty()) {
    const uint64_t id = waiting_.front();
    Upload& upload = uploads_.at(id);
    std::optional<Result<Extents>> extents = find_room(blocks_for(upload.value.length()));
    if (!extents) return;
    waiting_.pop_front();
    std::vector<Part> parts = std::exchange(upload.unplaced, {});
    if (*extents) {
      upload.extents = **std::move(extents);
      for (Part& part : parts) write(id, upload, std::move(part));
    } else {
      upload.failure = extents->error();
      refuse(std::move(parts), extents->error());
      std::ignore = advance(id);
    }
  }
}

void Uploads::write(uint64_t id, Upload& upload, Part part) {
  ++upload.writes;
  io::FanIn all(scheduler_,
                [this, id, &upload, done = std::move(part.done)](Result<> written) mutable {
                  --upload.writes;
                  if (!written) upload.failure = std::move(written).error();
                  done(advance(id));
                });
  size_t offset = 0;
  for (const Extent& extent :
       extents_of_part(upload.extents.value_or(Extents()), upload.value.length(), part.number)) {
    const size_t length = extent.count() * block_bytes;
    disk_.write(extent.first() * block_bytes, padded_slice(part.bytes, offset, length),
                all.branch());
    offset += length;
  }
}

void Uploads::refuse(std::vector<Part> parts, const Error& cause) {
  for (Part& part : parts) {
    scheduler_.post([done = std::move(part.done), cause]() mutable { done(fail(cause)); });
  }
}

Result<> Uploads::advance(uint64_t id) {
  Upload& upload = uploads_.at(id);
  const auto shelf = inventory_.shelves().find(upload.cache);
  if (shelf == inventory_.shelves().end() || shelf->second.is_dropped) {
    upload.failure = Error{EREMCHG, "the cache has been dropped"};
  }
  const bool is_over = upload.parts_due == 0 && upload.writes == 0;
  Result<> answer;
  if (upload.failure) {
    answer = fail(*upload.failure);
    if (upload.writes == 0) room_.release(std::exchange(upload.extents, {}).value_or(Extents()));
  } else if (is_over) {
    inventory_.add(shelf->second, upload.key, upload.value,
                   std::move(upload.extents).value_or(Extents()));
  } else {
    answer = fail(Error{EINPROGRESS, {}});
  }
  if (is_over) uploads_.erase(id);
  return answer;
}

void Uploads::cancel(const Error& cause) {
  waiting_.clear();
  for (auto next = uploads_.begin(); next != uploads_.end();) {
    auto& [id, upload] = *next++;
    upload.failure = cause;
    refuse(std::exchange(upload.unplaced, {}), cause);
    std::ignore = advance(id);
  }
}

void Uploads::expire() {
  for (auto next = uploads_.begin(); next != uploads_.end();) {
    auto& [id, upload] = *next++;
    if (scheduler_.now() - upload.heard_at < upload_patience || !upload.unplaced.empty()) continue;
    upload.failure = Error{ETIMEDOUT, "the rest of the value did not arrive"};
    upload.parts_due = 0;
    std::ignore = advance(id);
  }
}

}  // namespace spate::kvcache
