#include "wire/manifest_page.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "wire/meta.h"

namespace spate::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

// The first record of a group depends on no other, so a search can begin there.
constexpr uint32_t records_per_group = 32;

// The bits of a record's first varint, which says what follows.
constexpr uint64_t has_number = 1;
constexpr uint64_t has_name = 2;
constexpr int first_value_bit = 2;
constexpr size_t value_count = std::tuple_size_v<decltype(PageRecord::values)>;
constexpr uint64_t has_text = uint64_t{1} << (first_value_bit + value_count);

void put_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

void put_difference(std::string& bytes, uint64_t from, uint64_t to) {
  const uint64_t difference = to - from;
  put_varint(bytes, (difference << 1) ^ -(difference >> 63));
}

void put_string(std::string& bytes, std::string_view text) {
  put_varint(bytes, text.size());
  bytes += text;
}

void put_word(std::string& bytes, uint32_t word) {
  bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

uint32_t word_at(std::string_view bytes, size_t offset) {
  uint32_t word = 0;
  std::memcpy(&word, bytes.data() + offset, sizeof word);
  return word;
}

// Each of these says whether the bytes were there.
bool take_varint(std::string_view& bytes, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

bool take_difference(std::string_view& bytes, uint64_t& value) {
  uint64_t zigzag = 0;
  if (!take_varint(bytes, zigzag)) return false;
  value += (zigzag >> 1) ^ -(zigzag & 1);
  return true;
}

bool take_and_append(std::string_view& bytes, std::string& text, size_t max_bytes) {
  uint64_t size = 0;
  if (!take_varint(bytes, size) || size > std::min(bytes.size(), max_bytes - text.size())) {
    return false;
  }
  text += bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

bool take_record(std::string_view& bytes, PageRecord& record) {
  uint64_t fields = 0;
  if (!take_varint(bytes, fields) || fields >= 2 * has_text) return false;
  if ((fields & has_number) != 0 && !take_difference(bytes, record.number)) return false;
  if ((fields & has_name) != 0) {
    uint64_t kept = 0;
    if (!take_varint(bytes, kept) || kept > record.name.size()) return false;
    record.name.resize(kept);
    if (!take_and_append(bytes, record.name, max_name_bytes)) return false;
  }
  for (uint64_t left = (fields & ~has_text) >> first_value_bit; left != 0; left &= left - 1) {
    if (!take_difference(bytes, record.values[std::countr_zero(left)])) return false;
  }
  record.text.clear();
  return (fields & has_text) == 0 || take_and_append(bytes, record.text, max_path_bytes);
}

std::unexpected<Error> malformed_page() { return fail(EBADMSG, "a page is malformed"); }

}  // namespace

void PageBuilder::add(const PageRecord& record) {
  if (count_++ % records_per_group == 0) {
    group_offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
    previous_ = {};
  }
  uint64_t fields = (record.number != previous_.number ? has_number : 0) |
                    (record.name != previous_.name ? has_name : 0) |
                    (record.text.empty() ? 0 : has_text);
  for (size_t i = 0; i < value_count; ++i) {
    if (record.values[i] != previous_.values[i]) fields |= uint64_t{1} << (first_value_bit + i);
  }

  put_varint(bytes_, fields);
  if ((fields & has_number) != 0) put_difference(bytes_, previous_.number, record.number);
  if ((fields & has_name) != 0) {
    const auto kept = static_cast<size_t>(std::ranges::mismatch(record.name, previous_.name).in1 -
                                          record.name.begin());
    put_varint(bytes_, kept);
    put_string(bytes_, std::string_view(record.name).substr(kept));
  }
  for (size_t i = 0; i < value_count; ++i) {
    if (record.values[i] == previous_.values[i]) continue;
    put_difference(bytes_, previous_.values[i], record.values[i]);
  }
  if ((fields & has_text) != 0) put_string(bytes_, record.text);
  previous_ = record;
}

std::string PageBuilder::finish() {
  for (const uint32_t offset : std::exchange(group_offsets_, {})) put_word(bytes_, offset);
  put_word(bytes_, std::exchange(count_, 0));
  return std::exchange(bytes_, {});
}

Result<PageCursor> PageCursor::open(std::string_view page) {
  if (page.size() < sizeof(uint32_t)) return malformed_page();
  PageCursor cursor;
  cursor.count_ = word_at(page, page.size() - sizeof(uint32_t));
  page.remove_suffix(sizeof(uint32_t));
  const size_t offset_bytes =
      round_up(cursor.count_, records_per_group) / records_per_group * sizeof(uint32_t);
  if (cursor.count_ == 0 || offset_bytes > page.size()) return malformed_page();
  cursor.records_ = page.substr(0, page.size() - offset_bytes);
  cursor.group_offsets_ = page.substr(cursor.records_.size());
  return cursor;
}

Result<bool> PageCursor::next() {
  if (next_index_ >= count_) return false;
  if (next_index_ % records_per_group == 0) {
    const uint32_t offset =
        word_at(group_offsets_, next_index_ / records_per_group * sizeof(uint32_t));
    if (offset > records_.size()) return malformed_page();
    unread_ = records_.substr(offset);
    record_.number = 0;
    record_.name.clear();
    record_.values = {};
  }
  if (!take_record(unread_, record_)) return malformed_page();
  ++next_index_;
  return true;
}

Result<bool> PageCursor::seek(uint64_t index) {
  if (index >= count_) return false;
  next_index_ = static_cast<uint32_t>(round_down(index, records_per_group));
  while (next_index_ <= index) SPATE_TRY(next());
  return true;
}

Result<bool> PageCursor::seek(uint64_t number, std::string_view name) {
  const auto is_before_key = [&] {
    return record_.number != number ? record_.number < number : record_.name < name;
  };
  uint32_t group = 0;
  for (uint32_t end = group_offsets_.size() / sizeof(uint32_t); end - group > 1;) {
    const uint32_t middle = group + (end - group) / 2;
    SPATE_TRY(seek(uint64_t{middle} * records_per_group));
    (is_before_key() ? group : end) = middle;
  }
  next_index_ = group * records_per_group;
  while (SPATE_TRY(next())) {
    if (!is_before_key()) return true;
  }
  return false;
}

}  // namespace spate::wire
