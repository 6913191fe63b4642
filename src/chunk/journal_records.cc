#include "chunk/journal_records.h"

#include <cerrno>
#include <cstring>

#include "wire/codec.h"

namespace spate::chunk {
namespace {

// Begins a record's first page. The salt keeps a file's data from passing for one.
struct RecordHead {
  uint64_t salt;
  uint64_t sequence;
  uint64_t sealed_bytes;  // Of the JournalRecord that follows.
};

struct FoundRecord {
  JournalPlace place;
  JournalEntry entry;
  bool blocks_are_whole;
};

uint32_t checksum_of(const BlockContents& blocks) {
  uint32_t checksum = 0;
  for (const auto& [block, bytes] : blocks) checksum = crc32c(bytes.span(), checksum);
  return checksum;
}

// Not by way of the object type, which would cost several allocations for each change.
std::string seal_entry(const JournalEntry& entry, uint64_t sequence) {
  flatbuffers::FlatBufferBuilder builder(block_bytes);
  std::vector<flatbuffers::Offset<wire::IndexChange>> changes;
  changes.reserve(entry.batch.size());
  for (const auto& [key, value] : entry.batch) {
    const auto stored_key = builder.CreateString(key);
    const auto stored_value = value ? builder.CreateString(*value) : 0;
    changes.push_back(wire::CreateIndexChange(builder, stored_key, stored_value, !value));
  }
  Blocks carried;
  carried.reserve(entry.carried.size());
  for (const auto& [block, bytes] : entry.carried) carried.push_back(block);
  builder.Finish(wire::CreateJournalRecordDirect(builder, sequence, &changes, &carried,
                                                 checksum_of(entry.carried), &entry.revoked));
  return wire::seal_record(wire::take_message(builder));
}

Result<FoundRecord> decode_entry(const Buffer& image, uint64_t offset, const RecordHead& head) {
  const std::string_view rest = image.view().substr(offset + sizeof head);
  auto record = SPATE_TRY(wire::decode_record<wire::JournalRecordT>(
      rest.substr(0, head.sealed_bytes), "a record of the journal"));
  uint64_t end = round_up(offset + sizeof head + head.sealed_bytes, block_bytes);
  if (record.sequence != head.sequence || end > image.size() ||
      record.carried.size() > (image.size() - end) / block_bytes) {
    return fail(EBADMSG, "a record of the journal contradicts itself");
  }
  JournalEntry entry{.revoked = std::move(record.revoked)};
  for (const auto& change : record.changes) {
    entry.batch.push_back({.key = std::move(change->key)});
    if (!change->removes) entry.batch.back().value = std::move(change->value);
  }
  for (const uint64_t block : record.carried) {
    entry.carried[block] = image.slice(std::exchange(end, end + block_bytes), block_bytes);
  }
  const bool blocks_are_whole = checksum_of(entry.carried) == record.carried_checksum;
  return FoundRecord{{head.sequence, offset, end}, std::move(entry), blocks_are_whole};
}

Result<uint64_t> load_checkpoint(kv::IndexView& index) {
  const std::optional<std::string> stored = SPATE_TRY(index.get(range_begin(Range::journal)));
  if (!stored) return 0;
  return SPATE_TRY(wire::decode_record<wire::SequenceRecordT>(*stored, "the checkpoint")).highest;
}

}  // namespace

std::vector<Buffer> encode_entry(const JournalEntry& entry, uint64_t salt, uint64_t sequence) {
  const std::string sealed = seal_entry(entry, sequence);
  const RecordHead head{salt, sequence, sealed.size()};
  const size_t size = sizeof head + sealed.size();
  const Buffer pages = Buffer::allocate_pages(round_up(size, block_bytes));
  std::memcpy(pages.data(), &head, sizeof head);
  std::memcpy(pages.data() + sizeof head, sealed.data(), sealed.size());
  std::memset(pages.data() + size, 0, pages.size() - size);

  std::vector<Buffer> parts;
  parts.reserve(1 + entry.carried.size());
  parts.push_back(pages);
  for (const auto& [block, bytes] : entry.carried) parts.push_back(bytes);
  return parts;
}

Result<JournalContents> read_journal(io::JournalFile& file, kv::IndexView& index) {
  JournalContents contents{.checkpoint = SPATE_TRY(load_checkpoint(index))};
  const Buffer image = SPATE_TRY(file.load());
  std::map<uint64_t, FoundRecord> found;
  for (uint64_t offset = 0; offset < image.size(); offset += block_bytes) {
    RecordHead head{};
    std::memcpy(&head, image.data() + offset, sizeof head);
    if (head.salt != file.salt() || head.sequence <= contents.checkpoint) continue;
    if (Result<FoundRecord> record = decode_entry(image, offset, head)) {
      found.emplace(head.sequence, *std::move(record));
    } else if (record.error().code == EBADMSG) {
      contents.torn.push_back(offset);
    } else {
      return fail(record.error());
    }
  }

  // A record is begun only once the one before it is durable.
  const uint64_t acknowledged =
      std::max(file.witness(), found.empty() ? 0 : found.rbegin()->first - 1);
  uint64_t reached = contents.checkpoint;
  for (auto& [sequence, record] : found) {
    if (sequence != reached + 1) break;
    // In an acknowledged record a bad block is rot, which its own checksum will show to a reader.
    if (!record.blocks_are_whole && sequence > acknowledged) {
      contents.torn.push_back(record.place.offset);
      break;
    }
    contents.records.emplace_back(record.place, std::move(record.entry));
    ++reached;
  }
  if (reached >= acknowledged) return contents;
  return fail(EBADMSG, "the journal is damaged: it has {} of its {} acknowledged records", reached,
              acknowledged);
}

kv::Index::Change checkpoint_mark(uint64_t sequence) {
  wire::SequenceRecordT record;
  record.highest = sequence;
  return {range_begin(Range::journal), wire::encode_record(record)};
}

}  // namespace spate::chunk
