#include "kv/fdb/fdb_store.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "kv/fdb/logged_copy.h"

namespace spate::kv {
namespace fdb {
namespace {

constexpr std::string_view prefix_parameter = "?prefix=";
constexpr std::string_view default_prefix = "spate";
// BufferedTransaction::overhead_bytes allows for this.
constexpr size_t max_prefix_bytes = 24;
constexpr std::string_view format_key = "f";
constexpr uint64_t keys_format = 1;

class FdbStore final : public Engine {
 public:
  FdbStore(Database database, std::string_view prefix)
      : database_(std::move(database)), whole_(database_, std::string(prefix) + '/') {}

  Result<> prepare() {
    return run_transaction(whole_, [](Transaction& transaction) -> Result<> {
      const auto stored = SPATE_TRY(transaction.get(format_key, Read::serializable));
      if (!stored) transaction.set(format_key, encode_counter(keys_format));
      const uint64_t format = stored ? SPATE_TRY(decode_counter(*stored)) : keys_format;
      if (format <= keys_format) return {};
      return fail(EPROTONOSUPPORT,
                  "the store's keys are in format {}, but this spate reads up to {}; upgrade it",
                  format, keys_format);
    });
  }

  std::string name() const override { return database_.name(); }
  bool is_shared() const override { return true; }
  Result<std::unique_ptr<Transaction>> begin() override { return pairs_.begin(); }
  Result<std::unique_ptr<Transaction>> begin_urgent() override {
    return pairs_.begin(/*is_urgent=*/true);
  }
  Result<std::unique_ptr<Copy>> begin_copy() override { return begin_logged_copy(whole_); }

 private:
  const Database database_;
  Subspace whole_;
  Subspace pairs_{database_, whole_.prefix() + std::string(pairs_prefix),
                  std::bind_front(log_for_copy, std::cref(whole_))};
};

}  // namespace
}  // namespace fdb

Result<std::unique_ptr<Engine>> open_fdb_store(const std::string& location) {
  const size_t parameter = location.rfind(fdb::prefix_parameter);
  const std::string cluster_file = location.substr(0, parameter);
  const std::string prefix = parameter == std::string::npos
                                 ? std::string(fdb::default_prefix)
                                 : location.substr(parameter + fdb::prefix_parameter.size());
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  };
  if (prefix.empty() || prefix.size() > fdb::max_prefix_bytes ||
      !std::ranges::all_of(prefix, is_plain)) {
    return fail(EINVAL, "a store's prefix is 1 to {} letters, digits, '-' and '_'",
                fdb::max_prefix_bytes);
  }
  if (access(cluster_file.c_str(), R_OK) != 0) {
    return fail_system(errno, "FoundationDB's cluster file " + cluster_file);
  }
  fdb::Database database = SPATE_TRY(fdb::Database::open(cluster_file, "fdb:" + location));
  auto store = std::make_unique<fdb::FdbStore>(std::move(database), prefix);
  SPATE_TRY(store->prepare());
  return store;
}

}  // namespace spate::kv
