#include "client/manifest_pages.h"

#include <cerrno>

#include "base/log.h"

namespace spate::client {

ManifestPages::ManifestPages(SealId seal, uint64_t length, wire::ReadManifest read,
                             ManifestMemory& memory, std::string sharing_folder)
    : seal_(seal),
      length_(length),
      read_(std::move(read)),
      memory_(memory),
      sharing_folder_(std::move(sharing_folder)) {}

ManifestPages::~ManifestPages() { memory_.release(this); }

Result<const wire::Manifest*> ManifestPages::manifest() {
  const std::lock_guard lock(index_mutex_);
  if (!manifest_) SPATE_TRY(load_index());
  return &*manifest_;
}

// Threads queue for one another's reads, and must not each wait out a failure of their own.
Result<Buffer> ManifestPages::read(uint64_t offset, size_t size) {
  std::unique_lock lock(failure_mutex_);
  SPATE_TRY(reads_so_far_);
  lock.unlock();
  Result<Buffer> bytes = read_(offset, size);
  lock.lock();
  if (!bytes) reads_so_far_ = fail(bytes.error());
  return bytes;
}

Result<> ManifestPages::load_index() {
  index_ = SPATE_TRY(
      wire::ManifestIndex::read(seal_, length_, std::bind_front(&ManifestPages::read, this)));
  size_t index_bytes = index_.pages.capacity() * sizeof(wire::ManifestIndex::Page);
  for (const auto& page : index_.pages) index_bytes += page.name.size();
  if (!memory_.reserve(this, index_bytes)) return fail(ENOMEM, "other manifests leave it no room");
  if (!sharing_folder_.empty() && length_ > wire::manifest_page_bytes) share();
  manifest_.emplace(index_, std::bind_front(&ManifestPages::load_page, this));
  return {};
}

// A shared page is never dropped, since another process may be reading it. So all must fit.
void ManifestPages::share() {
  const std::string name = fmt::format("spate-manifest-{}-{:x}-{:x}-{:x}", wire::manifest_format,
                                       raw(seal_), length_, index_.footer.checksum);
  const size_t size = mark_of(index_.pages.size());
  auto shared = SharedMemory::attach(sharing_folder_, name, size);
  if (shared && !memory_.reserve(this, size)) shared = fail(ENOMEM, "it is too large");
  if (!shared) return log::debug("a manifest is not shared: {}", shared.error().message);
  shared_ = *std::move(shared);
  is_shared_and_verified_ = std::vector<std::atomic<bool>>(index_.pages.size());
}

Buffer ManifestPages::shared_bytes(size_t page) const {
  return shared_->bytes().slice(index_.pages[page].offset, index_.pages[page].size);
}

Buffer ManifestPages::find_page(size_t page) {
  return shared_ && is_shared_and_verified_[page] ? shared_bytes(page) : memory_.find(this, page);
}

Result<Buffer> ManifestPages::load_page(size_t page) {
  if (Buffer bytes = find_page(page); !bytes.empty()) return bytes;
  const std::lock_guard lock(fetch_mutexes_[page % fetch_mutexes_.size()]);
  if (Buffer bytes = find_page(page); !bytes.empty()) return bytes;

  const wire::ManifestIndex::Page& summary = index_.pages[page];
  if (shared_ && !shared_->is_zero_at(mark_of(page)) && summary.matches(shared_bytes(page))) {
    is_shared_and_verified_[page] = true;
    return shared_bytes(page);
  }
  Buffer bytes = SPATE_TRY(read(summary.offset, summary.size));
  if (!summary.matches(bytes)) return fail(EBADMSG, "page {} fails its checksum", page);
  // Whoever else writes here writes the same bytes.
  if (shared_ && shared_->write(summary.offset, bytes.view()) &&
      shared_->write(mark_of(page), "\1")) {
    is_shared_and_verified_[page] = true;
  } else {
    memory_.keep(this, page, bytes);
  }
  return bytes;
}

}  // namespace spate::client
