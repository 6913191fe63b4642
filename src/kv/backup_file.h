// The file that holds a copy of a store, whatever its engine. See docs/formats/stores.md.
#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "base/units.h"
#include "wire/store_generated.h"

namespace spate::kv {

// Nothing appears at the path until finish() has made the whole file durable.
class BackupWriter {
 public:
  // EEXIST if the path is taken by anything but an earlier backup.
  static Result<BackupWriter> create(const std::string& path, WallTime now);
  BackupWriter(BackupWriter&&) = default;
  ~BackupWriter();

  Result<> append(wire::MutationsT mutations);
  Result<> finish();
  uint64_t size_bytes() const { return size_bytes_; }

 private:
  BackupWriter(std::string path, uint64_t id);

  Result<> write_block(wire::MutationsT mutations, bool is_last);
  Result<> write_record(std::string_view record);

  std::string path_;
  std::string draft_;
  FileDescriptor file_;
  uint64_t id_;
  uint64_t blocks_ = 0;
  uint64_t size_bytes_ = 0;
};

// Its errors name the file. EBADMSG if any of it is damaged, missing or out of place.
class BackupReader {
 public:
  static Result<BackupReader> open(const std::string& path);

  WallTime begun_at() const { return WallTime(std::chrono::seconds(header_.begun_s)); }
  // Nothing once the whole file has been read.
  Result<std::optional<wire::MutationsT>> next();
  uint64_t position_bytes() const { return position_bytes_; }

 private:
  BackupReader(std::string path, FileDescriptor file)
      : path_(std::move(path)), file_(std::move(file)) {}

  // Fewer only at the end of the file.
  Result<std::string> read_bytes(size_t count);
  template <class Record>
  Result<Record> read_record();

  std::string path_;
  FileDescriptor file_;
  wire::BackupHeaderT header_;
  uint64_t blocks_ = 0;
  uint64_t position_bytes_ = 0;
  bool has_ended_ = false;
};

}  // namespace spate::kv
