// Gathers a client's stats and read-only opens into few requests. One goes out at once while few
// are under way, so a lone caller never waits for company. A question only ever joins a request
// that has yet to be sent, so its answer is as fresh as if it had gone alone. Thread-safe.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "io/clock.h"
#include "wire/meta.h"

namespace spate::client {

class Session;

class Lookups {
 public:
  // Two, so that the server has one to work on while the other's reply is on its way.
  static constexpr size_t max_under_way = 2;
  // Questions wait no longer behind requests that go unanswered, and so keep their own deadlines.
  static constexpr Duration max_wait = 500ms;

  enum class Kind : uint8_t { stat, lstat, open };

  struct Question {
    Kind kind = Kind::stat;
    wire::CallerT caller;
    InodeId at = InodeId::none;
    std::string path;

    bool operator==(const Question&) const = default;
  };

  // Never calls back from inside.
  using Send = std::function<void(const wire::LookupsRequestT&, Callback<wire::LookupsReplyT>)>;
  static Send through(Session& session);

  Lookups(io::Scheduler& scheduler, Send send) : scheduler_(scheduler), send_(std::move(send)) {}

  // `done` runs on the scheduler, unless the question is refused outright. Only an open's answer
  // has a grant.
  void ask(Question question, Callback<wire::OpenReplyT> done);

 private:
  struct Hash {
    size_t operator()(const Question& question) const;
  };
  using Askers = std::vector<Callback<wire::OpenReplyT>>;
  // Those who ask the same share an answer.
  using Batch = std::unordered_map<Question, Askers, Hash>;

  // How to come to send what is waiting.
  void schedule_locked();
  void send_waiting(bool overdue);
  void send(Batch batch);

  io::Scheduler& scheduler_;
  const Send send_;

  std::mutex mutex_;
  std::deque<Batch> waiting_;
  size_t under_way_ = 0;
  bool sending_soon_ = false;
  bool timer_set_ = false;
};

}  // namespace spate::client
