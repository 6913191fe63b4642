#include "bucket/link.h"

#include <future>
#include <thread>

#include "client/backing.h"
#include "client/context.h"

namespace spate::bucket {
namespace {

// The kernel never passes on a lock on a directory, so no program can hold this one.
client::Lock lock_of(InodeId link) {
  return {.inode = link,
          .range = wire::whole_file(wire::LockMode::exclusive),
          .handle = client::LockHandle{raw(link)}};
}

class Import {
 public:
  Import(const Job& job, InodeId link, bool refresh, uint32_t umask) : job_(job) {
    request_.caller = std::make_unique<wire::CallerT>(job.caller);
    request_.directory = link;
    request_.refresh = refresh;
    request_.umask = umask;
  }

  Result<> take(std::span<const wire::ListedObjectT> objects, bool is_last) {
    total.objects += objects.size();
    for (bool is_complete = !is_last; !objects.empty() || !is_complete;) {
      const auto batch = objects.first(std::min(objects.size(), wire::max_imported_objects));
      request_.objects.clear();
      for (const wire::ListedObjectT& listed : batch) {
        request_.objects.push_back(std::make_unique<wire::ListedObjectT>(listed));
      }
      request_.is_last = is_last && batch.size() == objects.size();
      const wire::ImportReplyT reply =
          SPATE_TRY(job_.client.context().session.call_and_wait(request_));
      count(reply);
      request_.after = reply.through;
      objects = objects.subspan(std::min<size_t>(reply.done, batch.size()));
      is_complete = !is_last || (request_.is_last && reply.is_complete);
    }
    return {};
  }

  Imported total;

 private:
  void count(const wire::ImportReplyT& reply) {
    total.added += reply.added;
    total.replaced += reply.replaced;
    total.removed += reply.removed;
    total.skipped += reply.skipped.size();
    for (uint32_t i = 0; i < reply.done; ++i) job_.observer.on_file();
    for (const auto& skipped : reply.skipped) {
      job_.observer.on_remark(
          fmt::format("skipped the key '{}': {}", skipped->key, skipped->reason));
    }
  }

  const Job& job_;
  wire::ImportRequestT request_;
};

}  // namespace

S3 s3_of(client::Client& client, const wire::CallerT& caller, InodeId link, Duration patience,
         const std::atomic<bool>* stop) {
  return {[&client, caller, link](wire::SignRequestT request) {
            request.caller = std::make_unique<wire::CallerT>(caller);
            request.link = link;
            return client.context().session.call_and_wait(request);
          },
          patience, stop};
}

Result<wire::BucketReplyT> ask_about_link(const Job& job, wire::BucketRequestT request) {
  request.caller = std::make_unique<wire::CallerT>(job.caller);
  return job.client.context().session.call_and_wait(request);
}

Result<wire::BucketReplyT> show_link(const Job& job, InodeId directory) {
  wire::BucketRequestT request;
  request.directory = directory;
  return ask_about_link(job, std::move(request));
}

Result<wire::ObjectReplyT> ask_about_object(const Job& job, const client::ObjectStep& step) {
  return client::ask_about_object(job.client.context(), step, job.caller);
}

Result<std::unique_ptr<LinkLock>> LinkLock::take(const Job& job, InodeId link, Duration patience) {
  const TimePoint deadline = std::chrono::steady_clock::now() + patience;
  for (bool is_first = true; SPATE_TRY(job.client.locks().set(lock_of(link))); is_first = false) {
    if (std::chrono::steady_clock::now() >= deadline) {
      return fail(EBUSY, "another import or export of this link is under way");
    }
    if (is_first)
      job.observer.on_remark("waiting for another import or export of this link to end");
    std::this_thread::sleep_for(200ms);
  }
  return std::make_unique<LinkLock>(job.client, link);
}

LinkLock::~LinkLock() { client_.locks().on_release(link_, lock_of(link_).handle); }

Result<> LinkLock::check() const { return client_.locks().check(link_, lock_of(link_).handle); }

Result<Imported> import_listing(const Job& job, InodeId link, bool refresh, uint32_t umask) {
  const Duration deadline = job.client.context().options.deadline;
  const auto lock = SPATE_TRY(LinkLock::take(job, link, deadline));
  const S3 s3 = s3_of(job.client, job.caller, link, deadline, job.stop);
  Import import(job, link, refresh, umask);
  job.observer.on_step("listed");
  // The next page is fetched while one is taken in, always by the same thread and connection.
  ThreadPool lister("spate-lister", 1);
  const auto fetch = [&](std::string next) {
    std::packaged_task<Result<Listing>()> task(
        [&s3, next = std::move(next)] { return s3.list(next); });
    std::future<Result<Listing>> page = task.get_future();
    lister.post(std::move(task));
    return page;
  };
  for (auto coming = fetch(""); coming.valid();) {
    const Listing page = SPATE_TRY(coming.get());
    if (!page.next.empty()) coming = fetch(page.next);
    SPATE_TRY(lock->check());
    SPATE_TRY(import.take(page.objects, page.next.empty()));
  }
  return import.total;
}

}  // namespace spate::bucket
