// Repeats a step of work on a thread of its own, and logs its failures without flooding the log.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/result.h"
#include "base/units.h"

namespace spate::server {

class BackgroundJob {
 public:
  // Says whether to run again at once, rather than after the interval.
  using Step = std::function<Result<bool>()>;

  BackgroundJob(std::string name, Duration interval, Step step);
  // Waits for the step under way.
  ~BackgroundJob();

  // Starts the next step as soon as none is under way.
  void hurry();
  // Starts no further step, and reports no further failure. Does not wait.
  void stop();

 private:
  void run();

  const std::string name_;
  const Duration interval_;
  const Step step_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool stopping_ = false;
  bool is_hurried_ = false;
  std::thread thread_;
};

}  // namespace spate::server
