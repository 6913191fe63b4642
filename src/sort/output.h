// A folder of parts, which gets its name in one step once every rank has written its own. Until
// then it lies in the team's folder, beside where it will be.
#pragma once

#include <optional>

#include "sort/transfers.h"

namespace spate::sort {

// Where the ranks that work on `path` meet.
std::string team_folder_for(const Path& path, std::string_view activity);

class Output {
 public:
  // It must not lie directly within `input`.
  static Result<Output> check(Job& job, Path path, InodeId input);

  // Every rank calls each of these. The output must be absent, or an empty directory.
  Result<> begin(client::Team& team);
  // `last_check` runs on the leader, when all the parts are written.
  Result<> publish(client::Team& team, const std::function<Result<>()>& last_check);

  // Thread-safe.
  Result<OpenFile> create_part(uint64_t number) const;

 private:
  Output(Job& job, Path path) : job_(job), path_(std::move(path)) {}

  Result<std::optional<wire::InodeT>> find_replaced() const;
  Result<> make_draft(const std::optional<wire::InodeT>& replaced) const;

  Job& job_;
  Path path_;
  // By a path that no other run has, so that a leader which was taken for dead publishes nothing.
  std::string draft_path_;
  InodeId draft_ = InodeId::none;
};

}  // namespace spate::sort
