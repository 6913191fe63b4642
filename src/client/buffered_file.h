// One opening of a file, with read-ahead and write-behind, for callers that work in small blocking
// steps, as the kernel does. Thread-safe. Its calls may block.
#pragma once

#include <optional>

#include "client/file.h"
#include "client/read_ahead.h"

namespace spate::client {

class BufferedFile {
 public:
  BufferedFile(std::shared_ptr<File> file, bool read_ahead);

  File& file() const { return *file_; }

  void read(uint64_t offset, size_t size, Callback<Pieces> done);

  // Without an offset, appends. Once any buffered write to the file has failed, this and flush()
  // keep saying so, since no one can tell which caller would have cared; a new opening starts
  // clean.
  Result<> write(std::optional<uint64_t> offset, std::span<const std::byte> bytes);
  Result<> flush();

 private:
  const std::shared_ptr<File> file_;
  const std::shared_ptr<ReadAhead> read_ahead_;
  const uint64_t failures_at_open_;
};

}  // namespace spate::client
