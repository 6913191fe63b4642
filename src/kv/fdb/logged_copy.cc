#include "kv/fdb/logged_copy.h"

#include <bit>
#include <cerrno>

#include "base/log.h"
#include "base/random.h"
#include "kv/buffered_transaction.h"
#include "kv/mutations.h"
#include "wire/codec.h"

namespace spate::kv::fdb {
namespace {

// Two counters: the copy's id, and the version after which it counts as abandoned.
constexpr std::string_view claim_key = "c";
// Followed by a commit's versionstamp, a piece's number, and whether that is the last.
constexpr std::string_view log_prefix = "l";

constexpr size_t versionstamp_bytes = 10;
constexpr size_t piece_bytes = 10'000;
// Ten minutes' worth. Each recovery of the cluster skips 100 s' worth.
constexpr uint64_t claim_versions = 600'000'000;
// Renewing the claim makes the commits under way run again.
constexpr Duration claim_renewal_interval = 20s;

template <std::unsigned_integral Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

class LoggedCopy final : public Copy {
 public:
  explicit LoggedCopy(Subspace& whole) : whole_(whole) {}

  ~LoggedCopy() override {
    const Result<> ended = run_transaction(whole_, [&](Transaction& transaction) -> Result<> {
      if (!SPATE_TRY(holds_claim(transaction))) return {};
      transaction.clear(claim_key);
      transaction.clear_range(KeyRange::with_prefix(log_prefix));
      return {};
    });
    if (!ended) log::debug("a copy's log is left to expire: {}", ended.error().message);
  }

  Result<> start() {
    return run_transaction(whole_, [&](Transaction& transaction) -> Result<> {
      // With this read, an attempt that timed out cannot land after the one that followed it.
      SPATE_TRY(holds_claim(transaction));
      transaction.clear_range(KeyRange::with_prefix(log_prefix));
      return write_claim(transaction);
    });
  }

  Result<std::optional<wire::MutationsT>> next() override {
    if (std::chrono::steady_clock::now() - claimed_at_ > claim_renewal_interval) {
      SPATE_TRY(with_claim([&](Transaction& transaction) {
        transaction.clear_range({std::string(log_prefix), log_.begin});
        return write_claim(transaction);
      }));
    }
    if (!page_) {
      if (unread_.begin == unread_.end) return std::nullopt;
      SPATE_TRY(read_page());
    }
    if (log_.begin < log_.end) return SPATE_TRY(read_log());
    return std::exchange(page_, std::nullopt);
  }

 private:
  Result<bool> holds_claim(Transaction& transaction) const {
    const auto claim = SPATE_TRY(transaction.get(claim_key, Read::serializable));
    return claim && claim->starts_with(id_);
  }

  Result<> write_claim(Transaction& transaction) {
    const uint64_t version = SPATE_TRY(Subspace::read_version(transaction));
    transaction.set(claim_key, id_ + encode_counter(version + claim_versions));
    claimed_at_ = std::chrono::steady_clock::now();
    return {};
  }

  Result<> with_claim(const std::function<Result<>(Transaction&)>& body) {
    return run_transaction(whole_, [&](Transaction& transaction) -> Result<> {
      if (SPATE_TRY(holds_claim(transaction))) return body(transaction);
      return fail(ECANCELED,
                  "the copy was cut short, by another backup or by a change too large to log; run "
                  "it again");
    });
  }

  // Takes the next page of `range`, and gives the version that it was read at.
  Result<std::pair<wire::MutationsT, uint64_t>> take(KeyRange& range) {
    std::pair<wire::MutationsT, uint64_t> taken;
    const KeyRange before = range;
    SPATE_TRY(with_claim([&](Transaction& transaction) -> Result<> {
      const auto read = [&](const KeyRange& keys, size_t limit) {
        return transaction.get_range(keys, limit, Read::snapshot);
      };
      range = before;
      taken.first = SPATE_TRY(take_page(read, range));
      taken.second = SPATE_TRY(Subspace::read_version(transaction));
      return {};
    }));
    return taken;
  }

  Result<> read_page() {
    passed_ = unread_.begin.substr(pairs_prefix.size());
    auto [page, version] = SPATE_TRY(take(unread_));
    for (const auto& pair : page.mutations) pair->key.erase(0, pairs_prefix.size());
    page_ = std::move(page);
    log_.end = std::string(log_prefix) + bytes_of(std::byteswap(version + 1));
    return {};
  }

  Result<wire::MutationsT> read_log() {
    wire::MutationsT part;
    const wire::MutationsT pieces = SPATE_TRY(take(log_)).first;
    for (const auto& piece : pieces.mutations) {
      record_ += piece->operand;
      if (piece->key.back() == 0) continue;
      auto commit = SPATE_TRY(
          wire::decode_record<wire::MutationsT>(std::exchange(record_, {}), "a logged commit"));
      for (auto& mutation : commit.mutations) {
        if (mutation->key < passed_) part.mutations.push_back(std::move(mutation));
      }
    }
    return part;
  }

  Subspace& whole_;
  const std::string id_ = encode_counter(unique_id());
  TimePoint claimed_at_;
  KeyRange unread_ = KeyRange::with_prefix(pairs_prefix);
  // A page that has been read, and waits for the log to be given out up to its version.
  std::optional<wire::MutationsT> page_;
  // The keys below this were in earlier pages.
  std::string passed_;
  KeyRange log_{std::string(log_prefix), std::string(log_prefix)};
  // The pieces of a logged commit that have been read so far.
  std::string record_;
};

}  // namespace

Result<> log_for_copy(const Subspace& whole, NativeTransaction& transaction, const WriteSet& writes,
                      size_t size_bytes) {
  const std::string key = whole.prefix() + std::string(claim_key);
  const std::string log = whole.prefix() + std::string(log_prefix);
  SPATE_TRY(transaction.note_read(KeyRange::only(key)));
  const auto claim = SPATE_TRY(transaction.finish_get(transaction.start_get(key)));
  if (!claim) return {};

  const uint64_t last_version = decode_counter(claim->substr(claim->size() / 2)).value_or(0);
  const std::string record = wire::encode_record(to_mutations(writes));
  const size_t log_bytes =
      (record.size() / piece_bytes + 1) * (piece_bytes + 2 * BufferedTransaction::overhead_bytes);
  // A commit that has no room for its own log still comes before a backup.
  if (size_bytes + log_bytes > max_transaction_bytes ||
      SPATE_TRY(transaction.read_version()) > last_version) {
    transaction.clear(key);
    transaction.clear_range(KeyRange::with_prefix(log));
    return {};
  }
  for (size_t offset = 0; offset < record.size(); offset += piece_bytes) {
    std::string stamped = log + std::string(versionstamp_bytes, '\0');
    stamped += bytes_of(std::byteswap(static_cast<uint16_t>(offset / piece_bytes)));
    stamped += static_cast<char>(offset + piece_bytes >= record.size());
    stamped += bytes_of(static_cast<uint32_t>(log.size()));  // Where the stamp goes.
    transaction.apply(Operation::set_versionstamped_key, stamped,
                      record.substr(offset, piece_bytes));
  }
  return {};
}

Result<std::unique_ptr<Copy>> begin_logged_copy(Subspace& whole) {
  auto copy = std::make_unique<LoggedCopy>(whole);
  SPATE_TRY(copy->start());
  return copy;
}

}  // namespace spate::kv::fdb
