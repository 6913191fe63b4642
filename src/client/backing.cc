#include "client/backing.h"

#include "client/context.h"
#include "client/file_state.h"

namespace spate::client {
namespace {

constexpr unsigned max_segments_under_way = 16;
// Each further one means that another client has changed the file's epoch meanwhile.
constexpr int max_recall_attempts = 8;

class RangeLoad : public std::enable_shared_from_this<RangeLoad> {
 public:
  RangeLoad(std::shared_ptr<File> file, wire::LoadRequestT first, uint64_t end,
            Callback<uint64_t> done)
      : file_(std::move(file)), next_(std::move(first)), end_(end), done_(std::move(done)) {}

  void advance() {
    std::unique_lock lock(mutex_);
    for (; outcome_ && under_way_ < max_segments_under_way && next_.offset < end_; ++under_way_) {
      const std::vector<ChainId>& chains = file_->chains();
      file_->context().data.load(next_, chains[next_.offset / file_->chunk_bytes() % chains.size()],
                                 std::bind_front(&RangeLoad::on_loaded, shared_from_this()));
      next_.offset += wire::segment_bytes(file_->chunk_bytes());
    }
    if (under_way_ > 0 || !done_) return;
    Callback<uint64_t> done = std::exchange(done_, nullptr);
    file_.reset();  // The caller may take the callback as leave to disconnect.
    lock.unlock();
    done(outcome_);
  }

 private:
  void on_loaded(const Result<uint64_t>& fetched) {
    {
      const std::lock_guard lock(mutex_);
      --under_way_;
      if (outcome_) outcome_ = fetched ? *outcome_ + *fetched : fetched;
    }
    advance();
  }

  std::mutex mutex_;
  std::shared_ptr<File> file_;
  wire::LoadRequestT next_;
  const uint64_t end_;
  unsigned under_way_ = 0;
  Result<uint64_t> outcome_ = 0;
  Callback<uint64_t> done_;
};

}  // namespace

void load_range(std::shared_ptr<File> file, Epoch epoch, uint64_t offset, uint64_t end, bool warms,
                Callback<uint64_t> done) {
  const wire::LoadRequestT first{
      .inode = file->id(),
      .epoch = epoch,
      .offset = round_down(offset, wire::segment_bytes(file->chunk_bytes())),
      .warms = warms,
      .passes = file->context().session.passes().of(file->id())};
  std::make_shared<RangeLoad>(std::move(file), first, end, std::move(done))->advance();
}

Result<wire::ObjectReplyT> ask_about_object(Context& context, const ObjectStep& step,
                                            const wire::CallerT& caller) {
  wire::ObjectRequestT request;
  request.caller = std::make_unique<wire::CallerT>(caller);
  request.inode = step.inode;
  request.action = step.action;
  request.link = step.link;
  request.key = step.key;
  request.etag = step.etag;
  request.upload = step.upload;
  request.data_version = step.data_version;
  request.epoch = step.epoch;
  request.bytes = step.bytes;
  return context.session.call_and_wait(request);
}

Result<> recall(File& file) {
  const auto ask = [&](wire::ObjectAction action, Epoch epoch) -> Result<wire::InodeT> {
    wire::ObjectReplyT reply = SPATE_TRY(
        ask_about_object(file.context(), {.inode = file.id(), .action = action, .epoch = epoch}));
    wire::InodeT inode = *reply.inode;
    wire::OpenReplyT granted;
    granted.inode = std::move(reply.inode);
    granted.grant = std::move(reply.grant);
    file.state().observe(granted);
    return inode;
  };
  for (int attempts = 0; file.state().is_backed(); ++attempts) {
    if (attempts == max_recall_attempts) {
      return fail(EIO, "inode {} keeps changing while it is recalled from its bucket",
                  raw(file.id()));
    }
    const wire::InodeT pinned = SPATE_TRY(ask(wire::ObjectAction::pin, Epoch::none));
    if (!pinned.backed) break;
    const Result<uint64_t> loaded = wait_for<uint64_t>([&](auto done) {
      load_range(file.shared_from_this(), pinned.epoch, 0, pinned.length, false, std::move(done));
    });
    if (!loaded && loaded.error().code != ESTALE) return fail(loaded.error());
    if (loaded) SPATE_TRY(ask(wire::ObjectAction::unpin, pinned.epoch));
  }
  return {};
}

}  // namespace spate::client
