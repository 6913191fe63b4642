#include "meta/scout.h"

#include <cerrno>
#include <map>
#include <numeric>

namespace spate::meta {
namespace {

// Enough for a path of a dozen names. Each wave repeats the work of those before it.
constexpr size_t max_waves = 26;

class ScoutTransaction final : public kv::Transaction {
 public:
  explicit ScoutTransaction(kv::Transaction& real) : real_(real) {}

  void begin_wave() { ++wave_; }
  // Whether a read has been put off since the last call.
  bool take_put_off() { return std::exchange(has_put_off_, false); }

  Result<std::optional<std::string>> get(std::string_view key, kv::Read) override {
    if (wave_of(key) < wave_) return real_.get(key, kv::Read::snapshot);
    has_put_off_ = true;
    return stop();
  }
  void prefetch(std::string_view key) override { wave_of(key); }

  Result<std::vector<kv::KeyValue>> get_range(const kv::KeyRange&, size_t, kv::Read) override {
    return stop();
  }
  void set(std::string_view, std::string_view) override {}
  void clear(std::string_view) override {}
  void clear_range(const kv::KeyRange&) override {}
  void add(std::string_view, int64_t) override {}
  void max(std::string_view, uint64_t) override {}
  Result<> commit() override { return stop(); }

 private:
  static std::unexpected<Error> stop() { return fail(Error{EAGAIN, {}}); }

  size_t wave_of(std::string_view key) {
    const auto found = asked_in_.find(key);
    if (found != asked_in_.end()) return found->second;
    real_.prefetch(key);
    return asked_in_[std::string(key)] = wave_;
  }

  kv::Transaction& real_;
  std::map<std::string, size_t, std::less<>> asked_in_;
  size_t wave_ = 0;
  bool has_put_off_ = false;
};

}  // namespace

void scout(kv::Transaction& transaction, size_t count, const ScoutedJob& job) {
  if (count < 2 || !transaction.is_remote()) return;
  ScoutTransaction scouting(transaction);
  std::vector<size_t> unfinished(count);
  std::iota(unfinished.begin(), unfinished.end(), 0);
  for (size_t wave = 0; wave < max_waves && !unfinished.empty(); ++wave) {
    scouting.begin_wave();
    std::erase_if(unfinished, [&](size_t number) {
      job(scouting, number);
      return !scouting.take_put_off();
    });
  }
}

}  // namespace spate::meta
