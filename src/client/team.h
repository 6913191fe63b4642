// Processes, on any machines, that do one job together and share nothing but the cluster. They
// meet in a folder, and so need neither MPI nor a way to reach one another. Rank 0 leads.
//
// If one fails, or its lease expires, the others' calls fail too. Every rank must make the same
// calls of gather(), broadcast() and barrier() in the same order, from one thread.
#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "client/team_folder.h"

namespace spate::client {

struct Rank {
  static constexpr uint32_t max_count = 65'536;

  bool leads() const { return index == 0; }

  uint32_t index = 0;
  uint32_t count = 1;
  // Tells these processes from those of another launch, where the launcher says.
  std::string launch;
};

class Team {
 public:
  // For a member's client. It is how long a killed process holds up the others, and the next run.
  static constexpr Duration lease = 10s;

  struct Options {
    Rank rank;
    // A path in the cluster, which is made and removed here. One process may do without.
    std::string folder;
    // What is to be done, in words. It must be the same on all ranks.
    std::string purpose;
    // How long to wait for all ranks to start.
    Duration patience = 120s;
    // Hears what a long wait is for.
    std::function<void(std::string_view)> tell = [](auto) {};
    std::function<bool()> is_interrupted = [] { return false; };
  };

  // Runs `work` once all ranks have come. It succeeds on the others only if it does on the leader.
  static Result<> work_together(Client& client, Options options,
                                const std::function<Result<>(Team&)>& work);

  const Rank& rank() const { return options_.rank; }
  // A directory for the job's own files, which goes when the job ends. No other job has its inode.
  InodeId workspace() const { return folder_.run(); }
  std::string workspace_path() const { return folder_.run_path(); }

  // On the leader, `take` gets every rank's message, in the order of the ranks.
  Result<> gather(std::string_view message, const std::function<Result<>(std::string_view)>& take);
  // Gives the leader's message.
  Result<std::string> broadcast(std::string_view message);
  Result<> barrier();
  // Fails once the job cannot succeed. Thread-safe, and cheap enough to call for every megabyte.
  Result<> check();
  // The same, with nothing remembered.
  Result<> check_now();

 private:
  Team(Client& client, Options options)
      : options_(std::move(options)), folder_(client, options_.folder) {}

  Result<> take_lead();
  Result<> await_members();
  Result<> join();
  Result<> try_to_enrol();
  std::string call() const;
  Result<> disband(Result<> outcome);
  Result<> tidy_up(bool succeeded);

  Result<> look_for_failure();
  Result<std::string> await(const std::string& name);
  // Says whether `is_over` came true within the limit.
  Result<bool> poll(Duration limit, std::string_view reason,
                    const std::function<Result<bool>()>& is_over) const;

  const Options options_;
  TeamFolder folder_;
  std::optional<Presence> own_;
  // The leader watches all the others in turn, and they watch it.
  std::vector<Presence> watched_;
  uint32_t step_ = 0;

  std::mutex check_mutex_;
  TimePoint next_check_;
  size_t next_watched_ = 0;
  Result<> health_;
};

}  // namespace spate::client
