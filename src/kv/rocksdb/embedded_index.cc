#include "kv/rocksdb/embedded_index.h"

#include <cerrno>

#include "base/thread_pool.h"
#include "base/units.h"
#include "kv/rocksdb/database.h"

namespace spate::kv {
namespace {

class EmbeddedIndex final : public Index {
 public:
  EmbeddedIndex(Database database, std::function<void(Task)> post)
      : database_(std::move(database)), post_(std::move(post)) {}

  Result<std::optional<std::string>> get(std::string_view key) override {
    std::string value;
    const rocksdb::Status status = database_->Get(rocksdb::ReadOptions(), key, &value);
    if (status.IsNotFound()) return std::nullopt;
    SPATE_TRY(database_.check(status));
    return value;
  }

  Result<> scan(std::string_view begin, std::string_view end, const Visitor& visit) override {
    if (begin >= end) return {};
    const rocksdb::Slice bound(end);
    rocksdb::ReadOptions options;
    options.iterate_upper_bound = &bound;
    const std::unique_ptr<rocksdb::Iterator> at(database_->NewIterator(options));
    for (at->Seek(begin); at->Valid(); at->Next()) {
      if (!SPATE_TRY(visit(at->key().ToStringView(), at->value().ToStringView()))) break;
    }
    return database_.check(at->status());
  }

  void write(Batch batch, Callback<> done) override {
    writer_.post([this, batch = std::move(batch), done = std::move(done)]() mutable {
      post_([result = apply(batch), done = std::move(done)]() mutable { done(std::move(result)); });
    });
  }

 private:
  Result<> apply(const Batch& batch) {
    rocksdb::WriteBatch changes;
    for (const auto& [key, value] : batch) {
      SPATE_TRY(database_.check(value ? changes.Put(key, *value) : changes.Delete(key)));
    }
    return database_.write(changes);
  }

  Database database_;
  const std::function<void(Task)> post_;
  ThreadPool writer_{"index-writer", 1};
};

}  // namespace

Result<std::unique_ptr<Index>> open_embedded_index(EmbeddedIndexOptions options) {
  if (!options.create && !Database::exists(options.folder, "index")) {
    return fail(EBADMSG, "the index in {} is missing or incomplete", options.folder);
  }
  Database database = SPATE_TRY(
      Database::open(options.folder, "index",
                     base_options(/*memtable_bytes=*/24 * mib, /*cache_bytes=*/48 * mib)));
  return std::make_unique<EmbeddedIndex>(std::move(database), std::move(options.post));
}

}  // namespace spate::kv
