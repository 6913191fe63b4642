#include "kv/fdb/subspace.h"

#include <map>

#include "kv/buffered_transaction.h"

namespace spate::kv::fdb {

class Subspace::PrefixedTransaction final : public BufferedTransaction {
 public:
  PrefixedTransaction(const Subspace& space, NativeTransaction native)
      : space_(space), native_(std::move(native)) {}

  bool is_remote() const override { return true; }
  void prefetch(std::string_view key) override { future_for(key); }
  Result<uint64_t> read_version() { return native_.read_version(); }

 private:
  std::string outside(std::string_view key) const { return space_.prefix_ + std::string(key); }
  KeyRange outside(const KeyRange& range) const {
    return {outside(range.begin), outside(range.end)};
  }

  const NativeTransaction::Future& future_for(std::string_view key) {
    const auto found = gets_.find(key);
    if (found != gets_.end()) return found->second;
    return gets_.emplace(key, native_.start_get(outside(key))).first->second;
  }

  Result<Value> read_stored(std::string_view key) override {
    return native_.finish_get(future_for(key));
  }

  Result<std::vector<KeyValue>> read_stored(const KeyRange& range, size_t limit) override {
    std::vector<KeyValue> pairs = SPATE_TRY(native_.get_range(outside(range), limit));
    for (KeyValue& pair : pairs) pair.key.erase(0, space_.prefix_.size());
    return pairs;
  }

  void propose(Commit commit, Callback<> done) override { done(write(commit)); }

  Result<> write(const Commit& commit) {
    if (space_.before_commit_) {
      SPATE_TRY(space_.before_commit_(native_, commit.writes, commit.size_bytes));
    }
    for (const KeyRange& range : commit.reads) SPATE_TRY(native_.note_read(outside(range)));
    for (const auto& [begin, end] : commit.writes.cleared()) {
      native_.clear_range(outside(KeyRange{begin, end}));
    }
    for (const auto& [key, write] : commit.writes.writes()) {
      for (const WriteSet::Atomic atomic : write.atomics) {
        native_.apply(atomic.kind == WriteSet::Atomic::Kind::add ? Operation::add : Operation::max,
                      outside(key), encode_counter(atomic.operand));
      }
      if (write.needs_stored_value()) continue;
      write.replacement ? native_.set(outside(key), *write.replacement)
                        : native_.clear(outside(key));
    }
    return native_.commit();
  }

  const Subspace& space_;
  NativeTransaction native_;
  std::map<std::string, NativeTransaction::Future, std::less<>> gets_;
};

Result<std::unique_ptr<Transaction>> Subspace::begin(bool is_urgent) {
  NativeTransaction native = SPATE_TRY(NativeTransaction::begin(database_, is_urgent));
  return std::make_unique<PrefixedTransaction>(*this, std::move(native));
}

Result<uint64_t> Subspace::read_version(Transaction& transaction) {
  return dynamic_cast<PrefixedTransaction&>(transaction).read_version();
}

}  // namespace spate::kv::fdb
