#include "client/manifest_writer.h"

#include <deque>
#include <future>

#include "client/context.h"
#include "wire/manifest_builder.h"

namespace spate::client {
namespace {

constexpr size_t directories_listed_ahead = 16;
constexpr size_t manifest_write_bytes = 8 * mib;

// Lists directories in the order in which they are added, with requests under way meanwhile.
class BreadthFirstListing {
 public:
  struct Page {
    wire::EntryPosition directory;
    std::vector<std::unique_ptr<wire::ListEntryT>> entries;
  };

  BreadthFirstListing(Session& session, const wire::CallerT& caller)
      : session_(session), caller_(caller) {}

  void add(InodeId directory, wire::EntryPosition position) {
    directories_.push_back({directory, position});
  }

  bool is_done() const { return directories_.empty(); }

  Result<Page> next() {
    while (replies_.size() < std::min(directories_.size(), directories_listed_ahead)) {
      replies_.push_back(ask(directories_[replies_.size()].id, ""));
    }
    const Directory directory = directories_.front();
    wire::ListReplyT reply = SPATE_TRY(replies_.front().get());
    if (reply.more && !reply.entries.empty()) {
      replies_.front() = ask(directory.id, reply.entries.back()->name);
    } else {
      replies_.pop_front();
      directories_.pop_front();
    }
    return Page{directory.position, std::move(reply.entries)};
  }

 private:
  struct Directory {
    InodeId id;
    wire::EntryPosition position;
  };
  using Reply = Result<wire::ListReplyT>;

  std::future<Reply> ask(InodeId directory, std::string after) {
    wire::ListRequestT request;
    request.caller = std::make_unique<wire::CallerT>(caller_);
    request.directory = directory;
    request.after = std::move(after);
    std::promise<Reply> promise;
    std::future<Reply> future = promise.get_future();
    session_.call(request, [promise = std::move(promise)](Reply reply) mutable {
      promise.set_value(std::move(reply));
    });
    return future;
  }

  Session& session_;
  const wire::CallerT& caller_;
  std::deque<Directory> directories_;
  // For the first of those.
  std::deque<std::future<Reply>> replies_;
};

}  // namespace

Result<> write_manifest(Client& client, const wire::CallerT& caller, const wire::InodeT& top,
                        SealId seal, File& manifest,
                        const std::function<void(uint64_t entries)>& progress) {
  std::string unwritten;
  uint64_t written_bytes = 0;
  const auto write = [&]() -> Result<> {
    SPATE_TRY(wait_for([&](Callback<> done) {
      manifest.write(written_bytes, Buffer::borrow(unwritten.data(), unwritten.size()),
                     std::move(done));
    }));
    written_bytes += unwritten.size();
    unwritten.clear();
    return {};
  };

  // The caller may have seen the top before it was frozen, or without its times and link count.
  wire::StatRequestT stat;
  stat.caller = std::make_unique<wire::CallerT>(caller);
  stat.at = top.id;
  Session& session = client.context().session;
  wire::ManifestBuilder builder(
      seal, *SPATE_TRY(session.call_and_wait(stat)).inode, [&](std::string_view bytes) {
        unwritten += bytes;
        return unwritten.size() < manifest_write_bytes ? Result<>() : write();
      });

  BreadthFirstListing listing(session, caller);
  listing.add(top.id, wire::EntryPosition::top);
  while (!listing.is_done()) {
    const BreadthFirstListing::Page page = SPATE_TRY(listing.next());
    for (const auto& entry : page.entries) {
      const wire::InodeT& inode = *entry->inode;
      const auto position = SPATE_TRY(builder.add(page.directory, entry->name, inode));
      if (inode.kind == wire::FileKind::directory) listing.add(inode.id, position);
    }
    progress(builder.entries());
  }
  SPATE_TRY(builder.finish());
  SPATE_TRY(write());
  return manifest.flush();
}

}  // namespace spate::client
