#include "client/sealed_trees.h"

#include <condition_variable>

#include "base/log.h"
#include "client/context.h"
#include "client/manifest_answers.h"
#include "client/opening.h"
#include "client/sealed_holds.h"
#include "client/sealed_tree.h"

namespace spate::client {
namespace {

// Long enough that servers which are only overloaded do not get every lookup as well.
constexpr Duration max_sealed_patience = 30s;
// How long the meta servers answer for a manifest that could not be fetched, or understood.
constexpr Duration rest_after_outage = 2min;
constexpr Duration rest_after_damage = 10min;

}  // namespace

// Nothing is called under `mutex` but `holds`, and what only posts to the session. So files may
// call lend() under their own locks.
struct SealedTrees::Parts final : SealHolder {
  Parts(Context& owner, const Options& options)
      : context(owner),
        settings{.patience = std::min(max_sealed_patience, options.deadline / 4),
                 .sharing_folder = options.share_manifests ? SharedMemory::default_folder() : ""},
        holds(settings.patience) {}

  // `ask` takes a SealedTree, its Manifest and a ManifestQuestion.
  template <class T, class Ask>
  ManifestAnswer<T> answer(const wire::CallerT& caller, const Location& location, bool follow,
                           Ask ask) {
    if (is_idle) return std::nullopt;
    std::unique_lock lock(mutex);
    const SealHolds::Plan plan = wait_for_plan(caller, location, follow, lock);
    if (plan.seal == SealId::none) return std::nullopt;
    const std::shared_ptr<SealedTree> tree = trees.at(plan.seal);
    lock.unlock();

    Result<ManifestAnswer<T>> answer = [&]() -> Result<ManifestAnswer<T>> {
      return ask(*tree, *SPATE_TRY(tree->manifest()),
                 ManifestQuestion{caller, location, plan.from, plan.known_bytes});
    }();
    if (!answer) {
      give_up(plan.seal, answer.error());
      return std::nullopt;
    }
    // The tree may have been unsealed while a page was on its way.
    if (lend(plan.seal, 1ns) == 0s) return std::nullopt;
    return *std::move(answer);
  }

  SealHolds::Plan wait_for_plan(const wire::CallerT& caller, const Location& location, bool follow,
                                std::unique_lock<std::mutex>& lock) {
    const Duration paths_changed_at = context.session.paths_changed_at();
    const SealHolds::Call call{caller, location, Session::uptime(), paths_changed_at, follow};
    for (Duration now = call.began_at;; now = Session::uptime()) {
      const SealHolds::Plan plan = holds.plan(call, now);
      if (holds.take_wish_to_renew()) context.session.renew_soon();
      if (!plan.wait_until) return plan;
      changed.wait_for(lock, *plan.wait_until - now);
    }
  }

  Duration lend(SealId seal, Duration wanted) {
    if (is_idle) return 0s;
    const std::lock_guard lock(mutex);
    return holds.lend(seal, wanted, Session::uptime());
  }

  void give_up(SealId seal, const Error& error) {
    std::unique_lock lock(mutex);
    if (!holds.is_held(seal)) return;
    const bool is_lasting = error.code == EBADMSG || error.code == EPROTONOSUPPORT;
    holds.give_up(seal, is_lasting ? rest_after_damage : rest_after_outage, Session::uptime());
    settle(std::move(lock));
    log::warning(
        "the meta servers will answer for a sealed tree, since its manifest (inode {}) "
        "cannot be used: {}",
        raw(seal), error.message);
  }

  void find(const wire::CallerT& caller, const Location& location,
            const std::vector<uint64_t>& seals) {
    {
      const std::lock_guard lock(mutex);
      if (!holds.begin_find(caller, location, seals, Session::uptime())) return;
      is_idle = false;
    }
    wire::FindSealRequestT request;
    request.caller = std::make_unique<wire::CallerT>(caller);
    request.at = location.at;
    request.path = location.path;
    context.session.call(request, [this, seals](Result<wire::FindSealReplyT> reply) {
      if (!reply || reply->seal == SealId::none || !reply->manifest) return end_find(seals, {}, {});
      const wire::OpenReplyT opened = *reply->manifest;
      adopt(context, opened,
            [this, seals, found = *std::move(reply)](Result<std::shared_ptr<File>> file) {
              if (!file) return end_find(seals, {}, {});
              end_find(seals, found,
                       std::make_shared<SealedTree>(context.session, memory, settings, *file,
                                                    *found.manifest->grant));
            });
    });
  }

  void end_find(const std::vector<uint64_t>& seals, const wire::FindSealReplyT& reply,
                const std::shared_ptr<SealedTree>& tree) {
    std::unique_lock lock(mutex);
    holds.end_find(seals, reply, Session::uptime());
    if (tree) trees.try_emplace(reply.seal, tree);
    settle(std::move(lock));
  }

  std::vector<uint64_t> begin_renewal() override {
    std::unique_lock lock(mutex);
    std::vector<uint64_t> seals = holds.begin_renewal(Session::uptime());
    settle(std::move(lock));
    return seals;
  }

  void end_renewal(const Result<wire::LeaseReplyT>& reply, Duration safe_until) override {
    std::unique_lock lock(mutex);
    const Duration now = Session::uptime();
    holds.end_renewal(reply, safe_until, now);
    // Someone is waiting to unseal, and the next routine renewal may be long in coming.
    if (const std::optional<Duration> release = holds.next_release(); release && reply) {
      Session& session = context.session;
      session.scheduler().post_after(std::max<Duration>(*release - now, 0s),
                                     [&session] { session.renew_soon(); });
    }
    for (const auto& [seal, tree] : trees) tree->keep_grant_fresh();
    settle(std::move(lock));
  }

  // Follows each change to `holds`.
  void settle(std::unique_lock<std::mutex> lock) {
    std::vector<std::shared_ptr<SealedTree>> dropped;  // They close files, so after the unlock.
    std::erase_if(trees, [&](const auto& tree) {
      if (holds.is_held(tree.first)) return false;
      dropped.push_back(tree.second);
      return true;
    });
    is_idle = holds.is_idle();
    if (holds.take_wish_to_renew()) context.session.renew_soon();
    lock.unlock();
    changed.notify_all();
  }

  Context& context;
  const SealedTree::Settings settings;
  ManifestMemory memory;
  std::atomic<bool> is_idle = true;

  std::mutex mutex;
  std::condition_variable changed;
  SealHolds holds;
  // One for each seal that is held.
  std::map<SealId, std::shared_ptr<SealedTree>> trees;
};

SealedTrees::SealedTrees(Context& context, const Options& options)
    : parts_(std::make_unique<Parts>(context, options)) {
  context.session.hold_seals_for(*parts_);
}

SealedTrees::~SealedTrees() = default;

std::optional<Result<wire::InodeT>> SealedTrees::stat(const wire::CallerT& caller,
                                                      const Location& location, bool follow) {
  return parts_->answer<wire::InodeT>(caller, location, follow,
                                      [&](SealedTree&, const auto& manifest, const auto& question) {
                                        return stat_in(manifest, question, follow);
                                      });
}

std::optional<Result<wire::OpenReplyT>> SealedTrees::open(const wire::CallerT& caller,
                                                          const Location& location) {
  using Answer = ManifestAnswer<wire::OpenReplyT>;
  return parts_->answer<wire::OpenReplyT>(
      caller, location, /*follow=*/true,
      [](SealedTree& tree, const auto& manifest, const auto& question) -> Result<Answer> {
        ManifestAnswer<wire::InodeT> file = SPATE_TRY(open_in(manifest, question));
        if (!file) return Answer();
        if (!*file) return Answer(fail(std::move(*file).error()));
        wire::OpenReplyT reply;
        reply.grant = std::make_unique<wire::GrantT>(tree.grant_for(**file));
        reply.inode = std::make_unique<wire::InodeT>(**std::move(file));
        return Answer(std::move(reply));
      });
}

std::optional<Result<wire::ListReplyT>> SealedTrees::list(const wire::CallerT& caller,
                                                          const Location& directory,
                                                          const std::string& after,
                                                          uint32_t limit) {
  return parts_->answer<wire::ListReplyT>(
      caller, directory, /*follow=*/true,
      [&](SealedTree&, const auto& manifest, const auto& question) {
        return list_in(manifest, question, after, limit);
      });
}

void SealedTrees::notice(const wire::CallerT& caller, const Location& location,
                         const wire::InodeT& inode) {
  // A manifest would show a token holder names that its user may not see.
  if (!inode.seals.empty() && !parts_->context.key.is_token())
    parts_->find(caller, location, inode.seals);
}

Duration SealedTrees::lend(SealId seal, Duration wanted) { return parts_->lend(seal, wanted); }

}  // namespace spate::client
