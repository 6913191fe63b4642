#include "kv/backup_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/random.h"
#include "kv/engine.h"
#include "wire/codec.h"

namespace spate::kv {
namespace {

constexpr std::string_view backup_magic = "SPATEBAK";
constexpr size_t max_backup_record_bytes = max_part_bytes + 4 * kib;

// A slip of the hand must not cost another file.
Result<> check_replaceable(const std::string& path) {
  const Result<FileDescriptor> file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  if (!file && file.error().code == ENOENT) return {};
  std::string start(backup_magic.size(), '\0');
  if (file && pread(file->get(), start.data(), start.size(), 0) > 0 && start == backup_magic) {
    return {};
  }
  if (!file && file.error().code != ELOOP) return fail(file.error());
  return fail(EEXIST, "{} exists, and is not a backup; name a new file", path);
}

}  // namespace

BackupWriter::BackupWriter(std::string path, uint64_t id)
    : path_(std::move(path)), draft_(fmt::format("{}.{:08x}.part", path_, id >> 32)), id_(id) {}

BackupWriter::~BackupWriter() {
  if (file_.valid()) unlink(draft_.c_str());
}

Result<BackupWriter> BackupWriter::create(const std::string& path, WallTime now) {
  SPATE_TRY(check_replaceable(path));
  BackupWriter writer(path, unique_id());
  writer.file_ = SPATE_TRY(open_file(writer.draft_, O_WRONLY | O_CREAT | O_EXCL));
  SPATE_TRY(write_fully(writer.file_.get(), backup_magic, path));
  writer.size_bytes_ = backup_magic.size();
  SPATE_TRY(writer.write_record(
      wire::encode_record(wire::BackupHeaderT{.id = writer.id_, .begun_s = unix_seconds(now)})));
  return writer;
}

Result<> BackupWriter::append(wire::MutationsT mutations) {
  if (mutations.mutations.empty()) return {};
  return write_block(std::move(mutations), /*is_last=*/false);
}

Result<> BackupWriter::finish() {
  SPATE_TRY(write_block({}, /*is_last=*/true));
  if (fsync(file_.get()) != 0 || rename(draft_.c_str(), path_.c_str()) != 0) {
    return fail_system(errno, path_);
  }
  file_ = {};
  const std::string folder = std::filesystem::path(path_).parent_path();
  return sync_folder(folder.empty() ? "." : folder);
}

Result<> BackupWriter::write_block(wire::MutationsT mutations, bool is_last) {
  wire::BackupBlockT block;
  block.id = id_;
  block.number = blocks_++;
  block.mutations = std::make_unique<wire::MutationsT>(std::move(mutations));
  block.last = is_last;
  return write_record(wire::encode_record(block));
}

Result<> BackupWriter::write_record(std::string_view record) {
  const std::string length = encode_counter(record.size());
  size_bytes_ += length.size() + record.size();
  SPATE_TRY(write_fully(file_.get(), length, path_));
  return write_fully(file_.get(), record, path_);
}

Result<std::string> BackupReader::read_bytes(size_t count) {
  std::string bytes(count, '\0');
  size_t filled = 0;
  while (filled < count) {
    const ssize_t length = pread(file_.get(), bytes.data() + filled, count - filled,
                                 static_cast<off_t>(position_bytes_ + filled));
    if (length == 0) break;
    if (length < 0 && errno != EINTR) return fail_system(errno, path_);
    filled += std::max<ssize_t>(length, 0);
  }
  bytes.resize(filled);
  position_bytes_ += filled;
  return bytes;
}

template <class Record>
Result<Record> BackupReader::read_record() {
  const std::string name = fmt::format("the record at byte {} of {}", position_bytes_, path_);
  const Result<uint64_t> length = decode_counter(SPATE_TRY(read_bytes(sizeof(uint64_t))));
  if (length && *length > max_backup_record_bytes) return fail(EBADMSG, "{} is damaged", name);
  const std::string record = SPATE_TRY(read_bytes(length.value_or(0)));
  if (!length || record.size() < *length) return fail(EBADMSG, "{} is cut short", path_);
  return wire::decode_record<Record>(record, name);
}

Result<BackupReader> BackupReader::open(const std::string& path) {
  BackupReader reader(path, SPATE_TRY(open_file(path, O_RDONLY | O_NONBLOCK)));
  if (SPATE_TRY(reader.read_bytes(backup_magic.size())) != backup_magic) {
    return fail(EBADMSG, "{} is not a SpateFS backup", path);
  }
  reader.header_ = SPATE_TRY(reader.read_record<wire::BackupHeaderT>());
  return reader;
}

Result<std::optional<wire::MutationsT>> BackupReader::next() {
  if (has_ended_) {
    if (SPATE_TRY(read_bytes(1)).empty()) return std::nullopt;
    return fail(EBADMSG, "{} goes on past the end of its backup", path_);
  }
  wire::BackupBlockT block = SPATE_TRY(read_record<wire::BackupBlockT>());
  if (block.id != header_.id || block.number != blocks_) {
    return fail(EBADMSG, "{} has another block in the place of block {}", path_, blocks_);
  }
  ++blocks_;
  has_ended_ = block.last;
  return std::move(*block.mutations);
}

}  // namespace spate::kv
