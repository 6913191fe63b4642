#include "client/lookups.h"

#include "client/session.h"

namespace spate::client {
namespace {

std::unique_ptr<wire::LookupT> to_lookup(const Lookups::Question& question) {
  const auto fill = [&]<class Request>(std::unique_ptr<Request>& request) -> Request& {
    request = std::make_unique<Request>();
    request->caller = std::make_unique<wire::CallerT>(question.caller);
    request->at = question.at;
    request->path = question.path;
    return *request;
  };
  auto lookup = std::make_unique<wire::LookupT>();
  if (question.kind == Lookups::Kind::open) {
    fill(lookup->open).read = true;
    lookup->open->can_load = true;
  } else {
    fill(lookup->stat).follow = question.kind == Lookups::Kind::stat;
  }
  return lookup;
}

Result<wire::OpenReplyT> to_answer(Lookups::Kind kind, wire::LookupOutcomeT& outcome) {
  if (outcome.failure) {
    return fail(for_application({outcome.failure->code, std::move(outcome.failure->message)}));
  }
  if (!outcome.inode || (kind == Lookups::Kind::open && !outcome.grant)) {
    return fail(EIO, "a meta server's answer to a lookup is incomplete");
  }
  wire::OpenReplyT answer;
  answer.inode = std::move(outcome.inode);
  answer.grant = std::move(outcome.grant);
  return answer;
}

}  // namespace

Lookups::Send Lookups::through(Session& session) {
  return [&session](const wire::LookupsRequestT& request, Callback<wire::LookupsReplyT> done) {
    session.call(request, std::move(done));
  };
}

size_t Lookups::Hash::operator()(const Question& question) const {
  return std::hash<std::string>()(question.path) ^ mix64(raw(question.at) + question.caller.uid);
}

void Lookups::ask(Question question, Callback<wire::OpenReplyT> done) {
  // It must not make a whole request too large.
  if (question.path.size() > wire::max_path_bytes) {
    return done(fail(ENAMETOOLONG, "a path may have {} bytes, and this has {}",
                     wire::max_path_bytes, question.path.size()));
  }
  const std::lock_guard lock(mutex_);
  if (waiting_.empty() || waiting_.back().size() == wire::max_lookups) waiting_.emplace_back();
  waiting_.back()[std::move(question)].push_back(std::move(done));
  schedule_locked();
}

void Lookups::schedule_locked() {
  if (waiting_.empty() || sending_soon_) return;
  if (under_way_ < max_under_way) {
    sending_soon_ = true;
    scheduler_.post([this] { send_waiting(false); });
  } else if (!std::exchange(timer_set_, true)) {
    scheduler_.post_after(max_wait, [this] { send_waiting(true); });
  }
}

void Lookups::send_waiting(bool overdue) {
  std::vector<Batch> due;
  {
    const std::lock_guard lock(mutex_);
    (overdue ? timer_set_ : sending_soon_) = false;
    for (; !waiting_.empty() && (overdue || under_way_ < max_under_way); ++under_way_) {
      due.push_back(std::move(waiting_.front()));
      waiting_.pop_front();
    }
    schedule_locked();
  }
  for (Batch& batch : due) send(std::move(batch));
}

void Lookups::send(Batch batch) {
  wire::LookupsRequestT request;
  request.lookups.reserve(batch.size());
  std::vector<std::pair<Kind, Askers>> asked;
  asked.reserve(batch.size());
  for (auto& [question, askers] : batch) {
    request.lookups.push_back(to_lookup(question));
    asked.emplace_back(question.kind, std::move(askers));
  }
  send_(request, [this, asked = std::move(asked)](Result<wire::LookupsReplyT> reply) mutable {
    {
      const std::lock_guard lock(mutex_);
      --under_way_;
      schedule_locked();
    }
    if (reply && reply->outcomes.size() != asked.size()) {
      reply = fail(EIO, "a meta server answered {} of {} lookups", reply->outcomes.size(),
                   asked.size());
    }
    for (size_t i = 0; i < asked.size(); ++i) {
      auto& [kind, askers] = asked[i];
      Result<wire::OpenReplyT> answer =
          reply ? to_answer(kind, *reply->outcomes[i]) : fail(reply.error());
      for (size_t k = 0; k + 1 < askers.size(); ++k) askers[k](answer);
      askers.back()(std::move(answer));
    }
  });
}

}  // namespace spate::client
