// What the transactions of all engines share. Writes are held back until the commit, and laid over
// what is read; the ranges that were read are noted; and the limits are imposed. An engine supplies
// reads from one snapshot, and a commit that fails if any of those ranges has been written since.
#pragma once

#include "kv/store.h"
#include "kv/write_set.h"

namespace spate::kv {

class BufferedTransaction : public PromptTransaction {
 public:
  using Value = std::optional<std::string>;

  // Counted for each write and each range read, beside the keys and the value. With it, whatever
  // passes the limit here also passes FoundationDB's own count.
  static constexpr size_t overhead_bytes = 200;

  Result<Value> get(std::string_view key, Read read) final;
  Result<std::vector<KeyValue>> get_range(const KeyRange& range, size_t limit, Read read) final;
  bool is_getting_old() const final;

  void set(std::string_view key, std::string_view value) final;
  void clear(std::string_view key) final;
  void clear_range(const KeyRange& range) final;
  void add(std::string_view key, int64_t delta) final;
  void max(std::string_view key, uint64_t value) final;

  Result<> commit() final;
  void start_commit(Duration patience, Callback<> done) final;

 protected:
  struct Commit {
    std::vector<KeyRange> reads;
    // Not empty.
    WriteSet writes;
    size_t size_bytes = 0;
    // How long it may wait for company.
    Duration patience{};
  };

  virtual Result<Value> read_stored(std::string_view key) = 0;
  // As get_range(), for a range that is not empty and a limit above zero.
  virtual Result<std::vector<KeyValue>> read_stored(const KeyRange& range, size_t limit) = 0;
  // It may block, unless the transaction came from Store::begin_prompt().
  virtual void propose(Commit commit, Callback<> done) = 0;

 private:
  Result<std::vector<KeyValue>> read_through_writes(KeyRange range, size_t limit);
  void note_read(KeyRange range);
  bool admit(std::string_view key, size_t value_bytes);
  bool count(size_t bytes);
  bool fits(std::string_view thing, size_t bytes, size_t max_bytes);
  Result<> check_limits() const;

  const TimePoint deadline_ = std::chrono::steady_clock::now() + max_transaction_age;
  std::vector<KeyRange> reads_;
  WriteSet writes_;
  size_t read_bytes_ = 0;
  size_t size_bytes_ = 0;
  Result<> within_limits_;
};

}  // namespace spate::kv
