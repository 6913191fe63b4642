// Shows the work of `link`, `warm` and `tier`.
#pragma once

#include <memory>

#include "bucket/link.h"
#include "cli/output.h"
#include "cli/progress.h"

namespace spate::cli {

class BucketProgress final : public bucket::Observer {
 public:
  void on_step(const std::string& verb) override {
    progress_.reset();
    progress_ = std::make_unique<Progress>(verb);
  }
  void on_file() override { progress_->add_file(); }
  void on_bytes(uint64_t count) override { progress_->add_bytes(count); }
  void on_remark(const std::string& text) override { report(text); }
  void on_failure(const Error& error) override {
    ++failures_;
    progress_->check(fail(error));
  }

  uint64_t failures() const { return failures_; }
  // Ends the last step. Fails, with nothing more to say, if anything did.
  Result<> finish() {
    on_step("");
    return failures_ == 0 ? Result<>() : fail(Error{EIO, ""});
  }

 private:
  std::unique_ptr<Progress> progress_ = std::make_unique<Progress>("");
  std::atomic<uint64_t> failures_ = 0;
};

}  // namespace spate::cli
