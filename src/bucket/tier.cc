#include "bucket/tier.h"

#include <cerrno>
#include <cmath>
#include <map>
#include <thread>

#include "base/text.h"
#include "bucket/chunks.h"
#include "bucket/exporter.h"
#include "client/context.h"

namespace spate::bucket {
namespace {

constexpr unsigned tier_threads = 32;
constexpr uint64_t chunks_per_drop = 256;
// Files wait together for the leases to show that they are not open.
constexpr size_t max_marked_files = 65'536;
constexpr Duration mark_poll_interval = 200ms;
constexpr Duration mark_patience = 10min;
// Ages within a twentieth or so of each other count as the same.
constexpr double age_classes_per_doubling = 16;

// What a file takes on the storage nodes, if the bucket has it under this key.
struct Resident {
  uint64_t bytes = 0;
  int64_t used_s = 0;
};

std::optional<Resident> resident_of(const wire::ObjectReplyT& shown, InodeId link,
                                    const std::string& key) {
  const wire::InodeT& file = *shown.inode;
  if (!shown.object || file.bucket_link != link || !wire::is_same_as_object(file, *shown.object) ||
      (shown.object->key != key && file.links < 2)) {
    return std::nullopt;
  }
  return Resident{file.backed ? shown.object->loaded_bytes : file.allocated_bytes,
                  std::max(file.ctime_ns / std::nano::den, shown.object->loaded_s)};
}

Result<std::optional<wire::ObjectReplyT>> show_file(const Job& job, InodeId file) {
  Result<wire::ObjectReplyT> shown = ask_about_object(job, {.inode = file});
  if (!shown && shown.error().code == ESTALE) return std::nullopt;
  return SPATE_TRY(std::move(shown));
}

class Tiering {
 public:
  Tiering(const Job& job, const wire::BucketReplyT& link, const LinkLock& lock,
          const wire::TierRulesT& rules, Tiered& total)
      : job_(job),
        link_(link.link),
        prefix_(link.key),
        lock_(lock),
        rules_(rules),
        total_(total),
        s3_(s3_of(job.client, job.caller, link_, job.client.context().options.deadline, job.stop)) {
  }

  Result<> run(const wire::InodeT& directory, const std::string& shown) {
    const WalkOptions options{shown, tier_threads};
    job_.observer.on_step("exported");
    SPATE_TRY(walk_files(job_, directory, options, std::bind_front(&Tiering::export_one, this)));
    if (rules_.above_percent) SPATE_TRY(choose_oldest(*rules_.above_percent));
    if (!rules_.older_than_s && wanted_bytes_.empty()) return {};
    job_.observer.on_step("released");
    SPATE_TRY(
        walk_files(job_, directory, options, std::bind_front(&Tiering::consider_release, this)));
    release_marked(std::exchange(marked_, {}));
    return {};
  }

 private:
  struct Marked {
    InodeId file;
    std::string key;
  };

  int age_class(const Resident& resident) const {
    return static_cast<int>(age_classes_per_doubling *
                            std::log2(1 + std::max<int64_t>(start_s_ - resident.used_s, 0)));
  }

  Result<> export_one(const FoundFile& found) {
    SPATE_TRY(lock_.check());
    const std::string key = prefix_ + found.path;
    const Exporter::Outcome outcome = SPATE_TRY(exporter_.export_file(found.inode.id, key));
    if (outcome == Exporter::Outcome::is_changing) total_.busy.add(found.inode.length);
    if (outcome == Exporter::Outcome::exported) {
      total_.exported.add(found.inode.length);
      job_.observer.on_file();
    }
    if (!rules_.above_percent) return {};
    const auto shown = SPATE_TRY(show_file(job_, found.inode.id));
    const std::optional<Resident> resident = shown ? resident_of(*shown, link_, key) : std::nullopt;
    if (!resident || (!found.inode.backed && !found.inode.seals.empty())) return {};
    const std::lock_guard lock(mutex_);
    wanted_bytes_[age_class(*resident)] += resident->bytes;
    return {};
  }

  // Turns the bytes of each age into those that have to go.
  Result<> choose_oldest(uint32_t percent) {
    const wire::StatusReplyT status = SPATE_TRY(job_.client.status());
    uint64_t excess =
        status.used_bytes - std::min(status.used_bytes, status.capacity_bytes / 100 * percent);
    for (auto& [age, bytes] : wanted_bytes_) {
      bytes = std::min(bytes, excess);
      excess -= bytes;
    }
    std::erase_if(wanted_bytes_, [](const auto& entry) { return entry.second == 0; });
    return {};
  }

  bool is_chosen(const Resident& resident) {
    const std::lock_guard lock(mutex_);
    const auto wanted = wanted_bytes_.find(age_class(resident));
    if (wanted != wanted_bytes_.end() && wanted->second > 0) {
      wanted->second -= std::min(wanted->second, resident.bytes);
      return true;
    }
    return rules_.older_than_s &&
           std::max<int64_t>(start_s_ - resident.used_s, 0) >= *rules_.older_than_s;
  }

  // The bucket is asked once more, since the copy here may be the last.
  Result<> check_object(const wire::ObjectReplyT& shown) const {
    const std::optional<ObjectInfo> object = SPATE_TRY(s3_.head(shown.object->key));
    if (object && object->etag == shown.object->etag && object->length == shown.inode->length)
      return {};
    SPATE_TRY(
        ask_about_object(job_, {.inode = shown.inode->id, .action = wire::ObjectAction::forget}));
    return fail(ESTALE, "it is not released, since its object has changed or gone");
  }

  Result<> consider_release(const FoundFile& found) {
    if (found.inode.bucket_link != link_) return {};
    SPATE_TRY(lock_.check());
    const std::string key = prefix_ + found.path;
    const auto shown = SPATE_TRY(show_file(job_, found.inode.id));
    const std::optional<Resident> resident = shown ? resident_of(*shown, link_, key) : std::nullopt;
    if (!shown || !resident || resident->bytes == 0 || !is_chosen(*resident)) return {};
    SPATE_TRY(check_object(*shown));
    if (shown->inode->backed) return drop_chunks(found.inode.id);

    SPATE_TRY(
        ask_about_object(job_, {.inode = found.inode.id, .action = wire::ObjectAction::mark}));
    std::unique_lock lock(mutex_);
    marked_.push_back({found.inode.id, key});
    if (marked_.size() < max_marked_files) return {};
    const std::vector<Marked> batch = std::exchange(marked_, {});
    lock.unlock();
    release_marked(batch);
    return {};
  }

  void release_marked(const std::vector<Marked>& files) {
    const TimePoint deadline = std::chrono::steady_clock::now() + mark_patience;
    ThreadPool pool("spate-release", tier_threads);
    for (const Marked& marked : files) {
      pool.post([&] {
        const Result<> released = release_once_backed(marked.file, deadline);
        if (!released) job_.observer.on_failure(fail_about(marked.key, released.error()).error());
      });
    }
  }

  Result<> release_once_backed(InodeId file, TimePoint deadline) {
    while (job_.stop == nullptr || !*job_.stop) {
      const auto shown = SPATE_TRY(show_file(job_, file));
      if (!shown) break;
      if (shown->inode->backed) {
        SPATE_TRY(check_object(*shown));  // The wait may have been long.
        return drop_chunks(file);
      }
      if (shown->inode->release_mark == 0 || std::chrono::steady_clock::now() > deadline) {
        total_.busy.add(shown->inode->length);
        break;
      }
      std::this_thread::sleep_for(mark_poll_interval);
    }
    return {};
  }

  Result<> drop_chunks(InodeId file) {
    const Result<uint64_t> dropped = [&]() -> Result<uint64_t> {
      const wire::ObjectReplyT granted = SPATE_TRY(
          ask_about_object(job_, {.inode = file, .action = wire::ObjectAction::begin_release}));
      const Chunks chunks = SPATE_TRY(Chunks::of(job_.client, granted));
      for (uint64_t first = 0; first < chunks.count(); first += chunks_per_drop) {
        SPATE_TRY(chunks.drop(first, std::min(first + chunks_per_drop, chunks.count())));
      }
      const uint64_t bytes = granted.object ? granted.object->loaded_bytes : 0;
      SPATE_TRY(ask_about_object(
          job_, {.inode = file, .action = wire::ObjectAction::end_release, .bytes = bytes}));
      return bytes;
    }();
    if (!dropped && (dropped.error().code == ESTALE || dropped.error().code == EBUSY)) {
      total_.busy.add(0);
      return {};
    }
    total_.released.add(SPATE_TRY(dropped));
    job_.observer.on_file();
    job_.observer.on_bytes(*dropped);
    return {};
  }

  const Job& job_;
  const InodeId link_;
  const std::string prefix_;
  const LinkLock& lock_;
  const wire::TierRulesT& rules_;
  Tiered& total_;
  const int64_t start_s_ = unix_seconds(std::chrono::system_clock::now());
  const S3 s3_;
  Exporter exporter_{job_, s3_, link_};

  std::mutex mutex_;
  std::map<int, uint64_t, std::greater<>> wanted_bytes_;  // By class of age, the oldest first.
  std::vector<Marked> marked_;
};

std::string describe_tally(const Tally& tally) {
  return fmt::format("{} file{} ({})", tally.files.load(), tally.files == 1 ? "" : "s",
                     format_size(tally.bytes));
}

}  // namespace

std::string Tiered::describe() const {
  return fmt::format(
      "exported {}, released {}{}", describe_tally(exported), describe_tally(released),
      busy.files == 0 ? "" : fmt::format("; {} in use, sealed or changing", busy.files.load()));
}

Result<> tier(const Job& job, const wire::InodeT& directory, const std::string& shown,
              const wire::TierRulesT& rules, Duration patience, Tiered& total) {
  const wire::BucketReplyT link = SPATE_TRY(show_link(job, directory.id));
  // So that a lack of permission, or of the bucket, is said once.
  SPATE_TRY(
      s3_of(job.client, job.caller, link.link, job.client.context().options.deadline, job.stop)
          .probe());
  const auto lock = SPATE_TRY(LinkLock::take(job, link.link, patience));
  return Tiering(job, link, *lock, rules, total).run(directory, shown);
}

Result<> survey(const Job& job, const wire::InodeT& directory, const std::string& shown,
                Holdings& total) {
  const wire::BucketReplyT link = SPATE_TRY(show_link(job, directory.id));
  job.observer.on_step("looked at");
  return walk_files(job, directory, {shown, tier_threads}, [&](const FoundFile& found) -> Result<> {
    job.observer.on_file();
    const auto file = SPATE_TRY(show_file(job, found.inode.id));
    if (!file) return {};
    const std::optional<Resident> resident = resident_of(*file, link.link, link.key + found.path);
    (resident ? total.in_bucket : total.unexported).add(found.inode.length);
    if (resident) total.loaded_bytes += resident->bytes;
    return {};
  });
}

}  // namespace spate::bucket
