// A made-up dataset of small files, each of which can be told from its number.
#pragma once

#include <string>

#include "client/client.h"

namespace spate::cli {

class BenchDataset {
 public:
  // Its name says its shape, so that a later run finds it.
  BenchDataset(const std::string& folder, uint64_t files, uint64_t file_bytes);

  const std::string& name() const { return name_; }
  uint64_t files() const { return files_; }

  // Makes it, unless it is there, and says whether it is sealed. It appears whole or not at all.
  Result<bool> lay_out(client::Client& client) const;

  // Opens and reads a file, and checks its bytes.
  Result<> read(client::Client& client, uint64_t number) const;

 private:
  std::string file_path(const std::string& top, uint64_t number) const;
  void fill(uint64_t number, const Buffer& bytes) const;
  Result<> write(client::Client& client, const std::string& top, uint64_t number) const;

  const wire::CallerT caller_ = client::this_process();
  const uint64_t files_;
  const uint64_t file_bytes_;
  const std::string name_;
  const std::string path_;
};

// Calls `work` with each number below `count`, from so many threads, until one call fails.
Result<> for_each_number(uint64_t count, unsigned threads,
                         const std::function<Result<>(unsigned thread, uint64_t number)>& work);

}  // namespace spate::cli
