// Remembers where the files that have several names were copied to, so that their other names can
// become links to the copy.
#pragma once

#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "cli/volume.h"

namespace spate::cli {

// Thread-safe.
class HardLinks {
 public:
  // A file is forgotten once all its names have come. While this many wait for more names, others
  // are copied once for each name.
  static constexpr size_t max_files = 100'000;

  // For a file's first name, calls `copy`, which is to make `target`. For a later one, waits for
  // that and calls `link` with the first target; or `copy` after all, if either failed.
  Result<> copy_or_link(const Attributes& source, const Place& target,
                        const std::function<Result<>()>& copy,
                        const std::function<Result<>(const Place&)>& link);

 private:
  using Key = std::tuple<bool, uint64_t, uint64_t>;
  using FirstCopy = std::shared_future<std::optional<Place>>;
  struct File {
    FirstCopy first_copy;
    uint32_t names_left = 0;
  };

  // The first copy, if another name came before. Otherwise `ours` becomes that.
  std::optional<FirstCopy> meet(const Attributes& source, FirstCopy ours);

  std::mutex mutex_;
  std::map<Key, File> files_;
};

}  // namespace spate::cli
