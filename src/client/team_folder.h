// The folder through which a Team's processes find one another, and the files in it.
//
//   FOLDER/spate-leader   locked by the leader
//   FOLDER/run/           made anew by each leader
//   FOLDER/run/rank-N     locked by each other rank
//   FOLDER/run/…          messages, and the team's own work
#pragma once

#include <optional>
#include <string>

#include "client/client.h"

namespace spate::client {

// A file whose lock shows that a process is alive. The lock ends with this object, or with the
// process's lease.
class Presence {
 public:
  Presence(Client& client, std::shared_ptr<File> file) : client_(client), file_(std::move(file)) {}
  Presence(Presence&&) = default;
  ~Presence();

  InodeId inode() const { return file_->id(); }
  // False if another process has it.
  Result<bool> take();
  // After take(): takes it again if the lease has expired meanwhile, unless another process has.
  Result<bool> keep();
  Result<bool> is_taken_by_another() const;

 private:
  Client& client_;
  std::shared_ptr<File> file_;
};

class TeamFolder {
 public:
  static constexpr uint64_t max_message_bytes = gib;

  TeamFolder(Client& client, std::string path) : client_(client), path_(std::move(path)) {}

  // For the leader: makes the folder, or takes it over and removes what an earlier run left. Gives
  // nothing while another leader has it, and ENOTEMPTY if it holds anything else.
  Result<std::optional<Presence>> claim();
  // Removes it all, in the background.
  Result<> remove();

  // Whether the run is still there, and no other has taken its place.
  Result<bool> is_latest() const;

  // For the others: turns to the latest run.
  Result<> follow();
  Result<Presence> leader() const;
  // Gives nothing if the run has that rank already.
  Result<std::optional<Presence>> enrol(uint32_t rank) const;
  Result<Presence> member(uint32_t rank) const;

  // A message appears whole, and the first of each name stays. Short text needs no storage node.
  Result<> post(const std::string& name, std::string_view message) const;
  Result<std::optional<std::string>> fetch(const std::string& name) const;

  InodeId run() const { return run_; }
  std::string run_path() const { return path_ + "/run"; }

 private:
  Result<InodeId> latest_run() const;
  Result<Presence> open_presence(Location location, OpenOptions options) const;

  Client& client_;
  const wire::CallerT caller_ = this_process();
  const std::string path_;
  InodeId run_ = InodeId::none;
};

}  // namespace spate::client
