// The records of a journal file: how one is laid out, and which of them count after a crash.
#pragma once

#include <map>
#include <vector>

#include "chunk/records.h"
#include "io/journal_file.h"

namespace spate::chunk {

// The contents of blocks, by their number on the disk.
using BlockContents = std::map<uint64_t, Buffer>;

// What becomes durable together.
struct JournalEntry {
  kv::Index::Batch batch;
  // New blocks that have not been written to their places.
  BlockContents carried;
  // Blocks that earlier entries carried and this one drops. Their places will be given to others.
  Blocks revoked;
};

// Whole pages, to be written end to end.
std::vector<Buffer> encode_entry(const JournalEntry& entry, uint64_t salt, uint64_t sequence);

// Where a record lies in the file.
struct JournalPlace {
  uint64_t sequence;
  uint64_t offset;
  uint64_t end;
};

struct JournalContents {
  // The last record that the index and the data files have taken in.
  uint64_t checkpoint = 0;
  // All those after it, in order.
  std::vector<std::pair<JournalPlace, JournalEntry>> records;
  // Where records begin that a power cut has torn.
  std::vector<uint64_t> torn;
};

// EBADMSG if a record that was acknowledged is lost.
Result<JournalContents> read_journal(io::JournalFile& file, kv::IndexView& index);

// Tells the index that it has taken in the records through `sequence`.
kv::Index::Change checkpoint_mark(uint64_t sequence);

}  // namespace spate::chunk
