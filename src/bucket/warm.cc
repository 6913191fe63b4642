#include "bucket/warm.h"

#include <cerrno>

#include "bucket/allowance.h"
#include "client/backing.h"
#include "client/context.h"

namespace spate::bucket {
namespace {

// Progress shows after each.
constexpr uint64_t warming_step_bytes = 256 * mib;
constexpr uint64_t caching_step_bytes = 8 * mib;
// Well within what the cache fetches at a time, past which reads would go round it.
constexpr size_t caching_memory_bytes = 64 * mib;

Result<> read_through(client::File& file, uint64_t offset, uint64_t end, Allowance& memory) {
  for (; offset < end; offset += caching_step_bytes) {
    const Buffer into = memory.take(std::min(caching_step_bytes, end - offset));
    const Buffer borrowed = Buffer::borrow(into.data(), into.size());
    SPATE_TRY(wait_for<size_t>([&](auto done) { file.read(offset, borrowed, std::move(done)); }));
  }
  return {};
}

}  // namespace

Result<> warm(const Job& job, const wire::InodeT& top, const WalkOptions& options, Warmed& total) {
  const bool has_cache = job.client.context().cache != nullptr;
  Allowance memory(caching_memory_bytes);
  job.observer.on_step("warmed");
  return walk_files(job, top, options, [&](const FoundFile& found) -> Result<> {
    if (!found.inode.backed && !has_cache) return {};
    const auto opened = job.client.open(job.caller, found.location, {.read = true});
    if (!opened) return opened.error().code == ENOENT ? Result<>() : fail(opened.error());
    const std::shared_ptr<client::File>& file = *opened;
    const wire::InodeT inode = file->inode();
    // This waits for the seal, if the open was the first to come upon it.
    if (!file->is_immutable() && !inode.seals.empty())
      std::ignore = job.client.stat(job.caller, found.location, false);
    if (!file->is_immutable()) {
      ++total.uncached_files;
      return {};
    }
    for (uint64_t offset = 0; offset < inode.length; offset += warming_step_bytes) {
      const uint64_t end = std::min(offset + warming_step_bytes, inode.length);
      if (inode.backed) {
        const Result<uint64_t> fetched = wait_for<uint64_t>([&](auto done) {
          client::load_range(file, inode.epoch, offset, end, /*warms=*/true, std::move(done));
        });
        if (!fetched && fetched.error().code != ESTALE) return fail(fetched.error());
        // Its epoch has moved on, as when it was sealed or written to.
        if (!fetched) SPATE_TRY(read_through(*file, offset, end, memory));
        total.fetched_bytes += fetched.value_or(0);
      }
      if (has_cache) SPATE_TRY(read_through(*file, offset, end, memory));
      job.observer.on_bytes(end - offset);
    }
    job.observer.on_file();
    ++total.files;
    total.bytes += inode.length;
    return {};
  });
}

}  // namespace spate::bucket
