#include "io/direct_journal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/log.h"
#include "base/random.h"
#include "io/disk_engine.h"
#include "wire/chunk_records_generated.h"
#include "wire/codec.h"

namespace spate::io {
namespace {

constexpr uint64_t new_journal_bytes = 8 * mib;
// The witness is overwritten in place, which within one sector cannot tear.
constexpr size_t max_witness_bytes = 512;

class DirectJournal final : public JournalFile {
 public:
  explicit DirectJournal(const std::string& folder) : witness_path_(folder + "/journal-witness") {
    file_.path = folder + "/journal";
  }

  Result<> set_up(EventLoop& loop, const DirectJournalOptions& options) {
    const int creation = options.create ? O_CREAT | O_TRUNC : 0;
    file_.descriptor = SPATE_TRY(open_file(file_.path, O_RDWR | O_DSYNC | creation));
    file_.direct = make_direct(file_.descriptor.get());
    if (options.create) {
      SPATE_TRY(write_zeros(0, new_journal_bytes));
      witness_.salt = unique_id() | 1;
      witness_.size_bytes = new_journal_bytes;
      SPATE_TRY(replace_file(witness_path_, encode_witness()));  // Syncs the folder, too.
    }
    SPATE_TRY(load_witness());
    SPATE_TRY(check_size());
    // An engine of its own, so that its writes never queue behind reads.
    if (options.use_io_uring) engine_ = make_uring_engine(loop).value_or(nullptr);
    if (!engine_) engine_ = make_thread_engine(loop);
    return {};
  }

  uint64_t size_bytes() const override { return witness_.size_bytes; }
  uint64_t salt() const override { return witness_.salt; }
  uint64_t witness() const override { return witness_.sequence; }

  Result<Buffer> load() override {
    // The last process may have died between a write and its flush.
    SPATE_TRY(run_blocking({.kind = FileOperation::Kind::sync, .file = &file_}));
    Buffer image = Buffer::allocate_pages(size_bytes());
    SPATE_TRY(run_blocking({.kind = FileOperation::Kind::read, .file = &file_, .into = image}));
    return image;
  }

  Result<> blank_page(uint64_t offset) override { return write_zeros(offset, Buffer::page_bytes); }

  void write(uint64_t offset, std::vector<Buffer> parts, Callback<> done) override {
    engine_->start({.kind = FileOperation::Kind::write,
                    .file = &file_,
                    .offset = offset,
                    .parts = std::move(parts),
                    .done = std::move(done)});
  }

  void set_witness(uint64_t sequence) override {
    witness_.sequence = sequence;
    const std::string stored = encode_witness();
    if (pwrite(witness_file_.get(), stored.data(), stored.size(), 0) < 0) {
      log::warning("cannot update {}: {}", witness_path_, error_text(errno));
    }
  }

 private:
  std::string encode_witness() const {
    flatbuffers::FlatBufferBuilder builder(64);
    builder.ForceDefaults(true);  // So that the file never changes its size.
    builder.Finish(wire::JournalWitness::Pack(builder, &witness_));
    return wire::seal_record(wire::take_message(builder));
  }

  Result<> load_witness() {
    const Result<std::string> stored = read_small_file(witness_path_, max_witness_bytes);
    if (!stored && stored.error().code == EFBIG) return fail(EBADMSG, "{}", stored.error().message);
    if (!stored) return fail(stored.error());
    witness_ = SPATE_TRY(wire::decode_record<wire::JournalWitnessT>(*stored, witness_path_));
    witness_file_ = SPATE_TRY(open_file(witness_path_, O_WRONLY));
    return {};
  }

  Result<> check_size() const {
    struct stat status{};
    if (fstat(file_.descriptor.get(), &status) != 0) return fail_system(errno, file_.path);
    if (std::cmp_equal(status.st_size, size_bytes())) return {};
    return fail(EBADMSG, "{} has {} bytes instead of {}", file_.path, status.st_size, size_bytes());
  }

  Result<> write_zeros(uint64_t offset, size_t length) {
    const Buffer zeros = Buffer::allocate_pages(length);
    std::memset(zeros.data(), 0, length);
    return run_blocking(
        {.kind = FileOperation::Kind::write, .file = &file_, .offset = offset, .parts = {zeros}});
  }

  const std::string witness_path_;
  wire::JournalWitnessT witness_;
  FileDescriptor witness_file_;
  SegmentFile file_;
  std::unique_ptr<DiskEngine> engine_;
};

}  // namespace

Result<std::unique_ptr<JournalFile>> open_direct_journal(EventLoop& loop,
                                                         const DirectJournalOptions& options) {
  auto journal = std::make_unique<DirectJournal>(options.folder);
  SPATE_TRY(journal->set_up(loop, options));
  return journal;
}

}  // namespace spate::io
