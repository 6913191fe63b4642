#include "sim/store.h"

#include <cerrno>

#include "kv/write_set.h"

namespace spate::sim {

class Store::Transaction final : public kv::Transaction {
 public:
  explicit Transaction(Store& store) : store_(store) {}

  Result<std::optional<std::string>> get(std::string_view key, kv::Read read) override {
    const kv::KeyRange only{std::string(key), std::string(key) + '\0'};
    const std::vector<kv::KeyValue> found = SPATE_TRY(get_range(only, 1, read));
    if (found.empty()) return std::nullopt;
    return found.front().value;
  }

  Result<std::vector<kv::KeyValue>> get_range(const kv::KeyRange& range, size_t limit,
                                              kv::Read) override {
    Contents view(store_.contents_.lower_bound(range.begin),
                  store_.contents_.lower_bound(range.end));
    apply_to(view);
    std::vector<kv::KeyValue> pairs;
    for (auto& [key, value] : view) {
      if (key < range.begin || key >= range.end || pairs.size() == limit) continue;
      pairs.push_back({key, std::move(value)});
    }
    return pairs;
  }

  void set(std::string_view key, std::string_view value) override {
    writes_.replace(key, std::string(value));
  }
  void clear(std::string_view key) override { writes_.replace(key, std::nullopt); }
  void clear_range(const kv::KeyRange& range) override { writes_.clear_range(range); }
  void add(std::string_view key, int64_t delta) override {
    writes_.apply(key, {kv::WriteSet::Atomic::Kind::add, static_cast<uint64_t>(delta)});
  }
  void max(std::string_view key, uint64_t value) override {
    writes_.apply(key, {kv::WriteSet::Atomic::Kind::max, value});
  }

  Result<> commit() override {
    World& world = store_.world_;
    // run_transaction() retries once at no cost, and then sleeps by the real clock. So trouble that
    // goes on is reported by an error that it does not retry.
    const bool is_retry = std::exchange(store_.retrying_, false);
    if (!world.percent(store_.trouble_percent)) {
      apply_to(store_.contents_);
      store_.on_commit();
      return {};
    }
    if (is_retry) return fail(EIO, "the store is out of reach");
    store_.retrying_ = true;
    if (world.percent(25)) return fail(EAGAIN, "the commit was refused");
    world.count("commits_unknown");
    if (world.percent(50)) apply_to(store_.contents_);
    return fail(EINPROGRESS, "the commit's outcome is unknown");
  }

 private:
  void apply_to(Contents& contents) const {
    for (const auto& [begin, end] : writes_.cleared()) {
      contents.erase(contents.lower_bound(begin), contents.lower_bound(end));
    }
    for (const auto& [key, write] : writes_.writes()) {
      std::optional<std::string> value;
      if (auto stored = contents.extract(key)) value = std::move(stored.mapped());
      value = write.applied_to(value);
      if (value) contents.emplace(key, *std::move(value));
    }
  }

  Store& store_;
  kv::WriteSet writes_;
};

Result<std::unique_ptr<kv::Transaction>> Store::begin() {
  return std::make_unique<Transaction>(*this);
}

}  // namespace spate::sim
