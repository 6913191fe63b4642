#include "chain/repairer.h"

#include "base/log.h"

namespace spate::chain {
namespace {

constexpr size_t max_under_way = 4;
// Beyond these, a failure is left for the scrub to find, and a loss is reported but not counted.
constexpr size_t max_cases = 1024;
constexpr size_t max_lost = 4096;
constexpr unsigned max_attempts = 4;

}  // namespace

Repairer::Case& Repairer::open_case(const wire::ChunkKey& key) {
  const auto [entry, is_new] = cases_.try_emplace(key);
  if (is_new) not_started_.push_back(key);
  return entry->second;
}

void Repairer::verify(const wire::ChunkKey& key, Callback<bool> done) {
  open_case(key).waiting.push_back(std::move(done));
  start_some();
}

void Repairer::on_failure(const wire::ChunkKey& key) {
  if (cases_.size() >= max_cases) return;
  open_case(key);
  start_some();
}

void Repairer::start_some() {
  if (std::exchange(starting_, true)) return;
  while (!not_started_.empty() && cases_.size() - not_started_.size() < max_under_way) {
    const wire::ChunkKey key = not_started_.front();
    not_started_.pop_front();
    attempt(key);
  }
  starting_ = false;
}

void Repairer::attempt(const wire::ChunkKey& key) {
  const Result<chunk::Versions> versions = ports_.catalog.find(key);
  if (!versions) return finish(key, fail(versions.error()));
  const wire::ChunkHeaderT* latest = versions->latest();
  if (latest == nullptr || latest->length == 0) return conclude(key, {}, false, false);
  ports_.load(key, *latest, std::bind_front(&Repairer::on_loaded, this, key, latest->version));
}

void Repairer::on_loaded(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                         Result<Mended> mended) {
  if (!mended) return finish(key, fail(mended.error()));
  const bool lost = mended->damaged;
  if (!mended->changed) return conclude(key, version, lost, false);
  ports_.submit(key, {version, std::move(mended->bytes)},
                [this, key, version, lost](Result<> stored) {
                  if (stored) return conclude(key, version, lost, true);
                  // The chunk has changed meanwhile, and may have kept the bad block.
                  const bool overtaken = stored.error().code == EAGAIN;
                  if (overtaken && ++cases_.at(key).attempts < max_attempts) return attempt(key);
                  finish(key, fail(stored.error()));
                });
}

void Repairer::conclude(const wire::ChunkKey& key, const wire::ChunkVersion& version, bool lost,
                        bool repaired) {
  if (lost) {
    const Error error{EBADMSG, describe(key) + " fails its checksum on every replica"};
    if (lost_.size() < max_lost && lost_.insert_or_assign(key, version).second) {
      log::error("{}", error.message);
    }
    return finish(key, fail(error));
  }
  lost_.erase(key);
  if (repaired) {
    ++repaired_chunks_;
    log::warning("{} was damaged on this disk, and is repaired", describe(key));
  }
  finish(key, repaired);
}

void Repairer::finish(const wire::ChunkKey& key, const Result<bool>& outcome) {
  auto closed = cases_.extract(key);
  for (Callback<bool>& done : closed.mapped().waiting) done(outcome);
  start_some();
}

void Repairer::forget_replaced() {
  std::erase_if(lost_, [this](const auto& entry) {
    const Result<chunk::Versions> versions = ports_.catalog.find(entry.first);
    return versions && (!versions->latest() || versions->latest()->version != entry.second);
  });
}

}  // namespace spate::chain
