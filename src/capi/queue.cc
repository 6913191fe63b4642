// Queues of reads and writes.
#include <algorithm>
#include <cstddef>

#include "capi/completions.h"
#include "capi/handles.h"

struct spate_queue {
  spate_queue(spate::capi::Hold<spate_client> owner, size_t depth)
      : client(std::move(owner)), completions(depth) {}

  spate::capi::Hold<spate_client> client;
  spate::capi::Completions completions;
};

namespace spate::capi {
namespace {

// The sizes in the first release. They stay as they are when the structs grow.
constexpr size_t min_request_bytes = offsetof(spate_request, operation) + sizeof(uint64_t);
constexpr size_t min_completion_bytes = offsetof(spate_completion, message) + sizeof(const char*);

Result<> check_request(const spate_queue& queue, const spate_request& request) {
  if (request.operation != SPATE_READ && request.operation != SPATE_WRITE) {
    return fail(EINVAL, "operation {} is neither SPATE_READ nor SPATE_WRITE", request.operation);
  }
  if (request.file == nullptr) return fail(EBADF, "the request's file is NULL");
  if (request.file->client.get() != queue.client.get()) {
    return fail(EBADF, "{} was opened by another client than the queue's", request.file->path);
  }
  return check_transfer(*request.file, request.operation, request.buffer, request.length,
                        request.offset);
}

Completion outcome(uint64_t tag, Hold<spate_file> file, Result<size_t> count) {
  if (!count) return {tag, -count.error().code, std::move(count.error().message), std::move(file)};
  return {tag, static_cast<int64_t>(*count), {}, std::move(file)};
}

// Half-started requests cannot be called back, so here running out of memory ends the process, as
// it does on the client's own threads.
void start(spate_queue& queue, std::span<const spate_request> requests) noexcept {
  std::vector<client::FileRead> reads;
  reads.reserve(requests.size());
  for (const spate_request& request : requests) {
    if (Result<> valid = check_request(queue, request); !valid) {
      queue.completions.post(outcome(request.tag, {}, fail(std::move(valid).error())));
      continue;
    }
    client::File& file = *request.file->file;
    Buffer buffer = Buffer::borrow(request.buffer, request.length);
    auto done = [&queue, tag = request.tag, held = Hold(request.file)](Result<size_t> n) mutable {
      queue.completions.post(outcome(tag, std::move(held), std::move(n)));
    };
    if (request.operation == SPATE_READ) {
      reads.push_back({&file, request.offset, std::move(buffer), std::move(done)});
    } else {
      file.write(request.offset, std::move(buffer),
                 [done = std::move(done), length = request.length](Result<> written) mutable {
                   done(written ? Result<size_t>(length) : fail(std::move(written).error()));
                 });
    }
  }
  if (!reads.empty()) queue.client->library->read_many(std::move(reads));
}

}  // namespace
}  // namespace spate::capi

using namespace spate;
using namespace spate::capi;

int spate_queue_create(spate_client* client, uint32_t depth, spate_queue** queue) {
  return guarded([&]() -> Result<> {
    SPATE_TRY(check_present(static_cast<const void*>(queue), "queue"));
    *queue = nullptr;
    Hold held = SPATE_TRY(hold(client));
    if (depth == 0 || depth > SPATE_MAX_QUEUE_DEPTH) {
      return fail(EINVAL, "a queue's depth is 1 to {}, not {}", SPATE_MAX_QUEUE_DEPTH, depth);
    }
    *queue = new spate_queue(std::move(held), depth);
    return {};
  });
}

int spate_queue_destroy(spate_queue* queue) {
  return guarded([&]() -> Result<> {
    if (queue == nullptr) return {};
    SPATE_TRY(check_usable(queue, "queue"));
    SPATE_TRY(queue->completions.drain());
    delete queue;
    return {};
  });
}

int spate_queue_submit(spate_queue* queue, const spate_request* requests, size_t count,
                       size_t request_size) {
  return guarded([&]() -> Result<int> {
    SPATE_TRY(check_usable(queue, "queue"));
    SPATE_TRY(check_size(request_size, min_request_bytes, "spate_request"));
    if (count > 0) SPATE_TRY(check_present(requests, "requests"));
    std::vector<spate_request> ours(std::min(count, queue->completions.depth()));
    const auto* theirs = reinterpret_cast<const std::byte*>(requests);
    for (spate_request& request : ours) {
      SPATE_TRY(copy_in(theirs, request_size, &request, sizeof request, "spate_request"));
      theirs += request_size;
    }
    const size_t admitted = queue->completions.admit(ours.size());
    start(*queue, std::span(ours).first(admitted));
    return static_cast<int>(admitted);
  });
}

int spate_queue_reap(spate_queue* queue, spate_completion* completions, size_t min, size_t max,
                     int timeout_ms, size_t completion_size) {
  return guarded([&]() -> Result<int> {
    SPATE_TRY(check_usable(queue, "queue"));
    SPATE_TRY(check_size(completion_size, min_completion_bytes, "spate_completion"));
    SPATE_TRY(check_present(completions, "completions"));
    if (min > max || min > queue->completions.depth()) {
      return fail(EINVAL, "cannot reap at least {} and at most {} from a queue of depth {}", min,
                  max, queue->completions.depth());
    }
    std::optional<Duration> timeout;
    if (timeout_ms >= 0) timeout = std::chrono::milliseconds(timeout_ms);
    const std::span reaped = SPATE_TRY(queue->completions.reap(min, max, timeout));
    auto* theirs = reinterpret_cast<std::byte*>(completions);
    for (const Completion& completion : reaped) {
      const spate_completion ours{
          .tag = completion.tag,
          .result = completion.result,
          .message = completion.result < 0 ? completion.message.c_str() : nullptr};
      copy_out(&ours, sizeof ours, theirs, completion_size);
      theirs += completion_size;
    }
    return static_cast<int>(reaped.size());
  });
}
