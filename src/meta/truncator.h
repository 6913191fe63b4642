// The second half of a truncation: cuts the file's chains at its length, then clears `cutting` and
// the intent. Anyone may do that for any file, any number of times.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "io/clock.h"
#include "kv/store.h"
#include "meta/cutter.h"
#include "meta/records.h"

namespace spate::meta {

class Truncator {
 public:
  // More callers of finish() than this get EAGAIN, so that dead storage cannot hold every thread.
  static constexpr int max_waiting = 16;

  Truncator(kv::Store& store, const io::Clock& clock, Cutter& cutter, GetRouting routing);

  // Returns once the cut that the file had under way, if any, is finished. EAGAIN if storage does
  // not answer. Thread-safe.
  Result<> finish(InodeId file);

  // The same for up to wire::max_cuts_per_request files, for background work. It finishes those
  // that it can before it fails. Thread-safe.
  Result<> finish_all(std::span<const InodeId> ids);

  // Finishes the next batch of stored intents, whoever left them. One thread at a time.
  Result<> finish_intents();

 private:
  Result<std::optional<wire::InodeT>> load_if_cutting(InodeId id);
  Result<> cut(const std::vector<wire::InodeT>& files);
  Result<> mark_finished(const std::vector<const wire::InodeT*>& files);

  kv::Store& store_;
  const io::Clock& clock_;
  Cutter& cutter_;
  const GetRouting routing_;
  std::atomic<int> waiting_ = 0;
  Sweep intents_;
};

}  // namespace spate::meta
