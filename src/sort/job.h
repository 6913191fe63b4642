// What the steps of a sort share: the client, the team, and the threads of one rank.
#pragma once

#include <functional>
#include <string>

#include "client/team.h"

namespace spate::sort {

// A path in the cluster, and what the user called it.
struct Path {
  std::string path;
  std::string shown;
};

class Observer {
 public:
  virtual ~Observer() = default;

  // `verb` is such as "sorted".
  virtual void on_step(const std::string& verb) = 0;
  // From any thread, between the steps' beginnings.
  virtual void on_bytes(uint64_t count) = 0;
};

struct Job {
  client::Client& client;
  // Its `folder` and `purpose` are filled in here.
  client::Team::Options team;
  uint64_t memory_bytes = 0;
  Observer& observer;
  uint32_t umask = 022;
  wire::CallerT caller = client::this_process();
};

// Does this rank's share of the pieces numbered below `count`, on all lanes, until one fails.
Result<> share_out(client::Team& team, uint64_t count,
                   const std::function<Result<>(unsigned lane, uint64_t piece)>& work);

// For messages between ranks, which run the same program on the same kind of machine.
template <class T>
std::string_view to_message(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <class T>
Result<> append_from_message(std::string_view message, std::vector<T>& values) {
  if (message.size() % sizeof(T) != 0) return fail(EPROTO, "a rank's message is malformed");
  const size_t before = values.size();
  values.resize(before + message.size() / sizeof(T));
  message.copy(reinterpret_cast<char*>(values.data() + before), message.size());
  return {};
}

}  // namespace spate::sort
