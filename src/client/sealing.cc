#include "client/sealing.h"

#include <thread>

#include "base/text.h"
#include "client/context.h"
#include "client/manifest_writer.h"
#include "client/opening.h"

namespace spate::client {
namespace {

constexpr Duration seal_poll_interval = 50ms;
// How long a command whose manifest was emptied leaves the work to its rival, which may have died.
// It doubles each time, so that one of them gets to finish.
constexpr Duration first_deference = 2s;

// One command's dealings with the seal of a directory.
class SealDriver {
 public:
  SealDriver(Client& client, const wire::CallerT& caller, InodeId top, SealProgress progress)
      : client_(client),
        session_(client.context().session),
        caller_(caller),
        top_(top),
        progress_(std::move(progress)) {}

  Result<wire::SealReplyT> show() {
    SPATE_TRY(ask(wire::SealAction::show));
    return std::move(reply_);
  }

  Result<wire::SealReplyT> seal() {
    using enum wire::SealState;
    SPATE_TRY(begin());
    while (!is_in(sealed)) {
      if (is_in(freezing)) {
        SPATE_TRY(poll());
      } else if (is_in(frozen)) {
        SPATE_TRY(attempt_manifest());
      } else if (is_in(blocked)) {
        const wire::FailureT obstacle = *own()->obstacle;
        SPATE_TRY(ask(wire::SealAction::revoke));
        return fail(obstacle.code, "cannot seal {}", obstacle.message);
      } else {
        return fail(ECANCELED, "another command has unsealed it");
      }
    }
    return std::move(reply_);
  }

  Result<wire::SealReplyT> unseal() {
    SPATE_TRY(ask(wire::SealAction::show));
    if (own() == nullptr && !reply_.seals.empty()) {
      return fail(EINVAL, "it is part of the sealed tree {}; unseal that",
                  printable(reply_.seals.front()->path));
    }
    if (own() == nullptr) return std::move(reply_);
    seal_ = own()->seal;
    SPATE_TRY(ask(wire::SealAction::revoke));
    while (is_in(wire::SealState::unsealing)) SPATE_TRY(poll());
    return std::move(reply_);
  }

 private:
  const wire::SealStatusT* own() const {
    const auto found = std::ranges::find(reply_.seals, top_, &wire::SealStatusT::top);
    return found == reply_.seals.end() ? nullptr : found->get();
  }

  bool is_in(wire::SealState state) const {
    return own() != nullptr && own()->seal == seal_ && own()->state == state;
  }

  Result<> ask(wire::SealAction action, Epoch epoch = Epoch::none) {
    wire::SealRequestT request;
    request.caller = std::make_unique<wire::CallerT>(caller_);
    request.at = top_;
    request.action = action;
    request.seal = seal_;
    request.epoch = epoch;
    reply_ = SPATE_TRY(action == wire::SealAction::show ? session_.call_and_wait(request)
                                                        : session_.change(request));
    if (is_in(wire::SealState::blocked) && !own()->obstacle) {
      return fail(EIO, "the meta server gives no reason for not sealing it");
    }
    return {};
  }

  Result<> poll() {
    // Finding the directory made this client a holder, whose next routine renewal may be far off.
    if (is_in(wire::SealState::unsealing) && client_.sealed_trees().lend(seal_, 1ns) > 0s) {
      session_.renew_soon();
    }
    progress_(*own(), 0);
    std::this_thread::sleep_for(seal_poll_interval);
    return ask(wire::SealAction::show);
  }

  // A seal that is being revoked has to end first.
  Result<> begin() {
    while (true) {
      SPATE_TRY(ask(wire::SealAction::begin));
      if (own() == nullptr) return {};
      seal_ = own()->seal;
      if (!is_in(wire::SealState::unsealing)) return {};
      while (is_in(wire::SealState::unsealing)) SPATE_TRY(poll());
    }
  }

  Result<> attempt_manifest() {
    SPATE_TRY(ask(wire::SealAction::write));
    if (!is_in(wire::SealState::frozen)) return {};
    const Epoch epoch = own()->manifest_epoch;
    const Result<> written = write(epoch);
    // The first commit begins the manifest's cut, and the second sees it through.
    for (int sent = 0; sent < 2 && written && is_in(wire::SealState::frozen); ++sent) {
      SPATE_TRY(ask(wire::SealAction::commit, epoch));
    }
    if (!written) {
      SPATE_TRY(ask(wire::SealAction::show));
      const bool is_overtaken = written.error().code == EPERM || !is_in(wire::SealState::frozen) ||
                                own()->manifest_epoch != epoch;
      if (!is_overtaken) {
        return fail(written.error().code,
                    "cannot write the manifest: {}; the tree stays frozen until it is sealed again "
                    "or unsealed",
                    written.error().message);
      }
    }
    const TimePoint take_over_at = session_.scheduler().now() + deference_;
    deference_ *= 2;
    while (is_in(wire::SealState::frozen) && session_.scheduler().now() < take_over_at) {
      SPATE_TRY(poll());
    }
    return {};
  }

  // EPERM if another command has emptied or committed the manifest.
  Result<> write(Epoch epoch) {
    wire::GrantRequestT request;
    request.inode = InodeId{raw(seal_)};
    request.write_reach = UINT32_MAX;
    wire::OpenReplyT opened = SPATE_TRY(session_.call_and_wait(request));
    if (opened.grant->epoch != epoch) return fail(EPERM, "another command is writing it");
    const std::shared_ptr<File> manifest = SPATE_TRY(wait_for<std::shared_ptr<File>>(
        [&](auto done) { adopt(client_.context(), std::move(opened), std::move(done)); }));

    // The walk has found that each directory is the caller's own, whatever its mode, or open to
    // them.
    wire::StatRequestT stat;
    stat.caller = std::make_unique<wire::CallerT>(caller_);
    stat.caller->checked = true;
    stat.at = top_;
    const wire::InodeReplyT top = SPATE_TRY(session_.call_and_wait(stat));
    return write_manifest(client_, *stat.caller, *top.inode, seal_, *manifest,
                          [&](uint64_t listed) { progress_(*own(), listed); });
  }

  Client& client_;
  Session& session_;
  const wire::CallerT& caller_;
  const InodeId top_;
  const SealProgress progress_;
  SealId seal_ = SealId::none;
  wire::SealReplyT reply_;
  Duration deference_ = first_deference;
};

}  // namespace

Result<wire::SealReplyT> seals_over(Client& client, const wire::CallerT& caller, InodeId inode) {
  return SealDriver(client, caller, inode, nullptr).show();
}

Result<wire::SealReplyT> seal_tree(Client& client, const wire::CallerT& caller, InodeId top,
                                   const SealProgress& progress) {
  return SealDriver(client, caller, top, progress).seal();
}

Result<wire::SealReplyT> unseal_tree(Client& client, const wire::CallerT& caller, InodeId top,
                                     const SealProgress& progress) {
  return SealDriver(client, caller, top, progress).unseal();
}

}  // namespace spate::client
