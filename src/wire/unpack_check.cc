#include "wire/unpack_check.h"

#include <flatbuffers/minireflect.h>

#include <algorithm>

namespace spate::wire {
namespace {

using flatbuffers::TypeTable;
using flatbuffers::uoffset_t;

// The type of a field, or of its elements if it is a vector.
struct Element {
  Element(const TypeTable& owner, size_t field) {
    const flatbuffers::TypeCode code = owner.type_codes[field];
    kind = static_cast<flatbuffers::ElementaryType>(code.base_type);
    if (kind == flatbuffers::ET_SEQUENCE) nested = owner.type_refs[code.sequence_ref]();
  }

  bool is_string() const { return kind == flatbuffers::ET_STRING; }
  bool is_table() const { return nested != nullptr && nested->st == flatbuffers::ST_TABLE; }
  bool is_inline() const { return !is_string() && !is_table(); }
  size_t size() const { return flatbuffers::InlineSize(kind, nested); }

  size_t alignment() const {
    if (nested == nullptr || is_table()) return size();
    size_t widest = 1;
    for (size_t field = 0; field < nested->num_elems; ++field) {
      widest = std::max(widest, Element(*nested, field).alignment());
    }
    return widest;
  }

  flatbuffers::ElementaryType kind;
  const TypeTable* nested = nullptr;  // Of a table or a struct.
};

const uint8_t* follow(const uint8_t* offset) {
  return offset + flatbuffers::ReadScalar<uoffset_t>(offset);
}

// Charges each string and vector that it meets against the size of the message.
class Walk {
 public:
  explicit Walk(size_t message_bytes) : bytes_left_(message_bytes) {}

  bool table(const uint8_t* start, const TypeTable& type) {
    const auto* fields = reinterpret_cast<const flatbuffers::Table*>(start);
    for (size_t field = 0; field < type.num_elems; ++field) {
      const uint8_t* value = fields->GetAddressOf(
          flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field)));
      if (value == nullptr) continue;
      const Element element(type, field);
      if (type.type_codes[field].is_repeating != 0) {
        if (!vector(follow(value), element)) return false;
      } else if (!element.is_inline() && !object(follow(value), element)) {
        return false;
      }
    }
    return true;
  }

 private:
  bool object(const uint8_t* start, const Element& element) {
    if (element.is_table()) return table(start, *element.nested);
    return charge(flatbuffers::ReadScalar<uoffset_t>(start));
  }

  bool vector(const uint8_t* start, const Element& element) {
    const size_t count = flatbuffers::ReadScalar<uoffset_t>(start);
    const uint8_t* first = start + sizeof(uoffset_t);
    if (!charge(count * element.size())) return false;
    if (element.is_inline()) {
      return count == 0 || reinterpret_cast<uintptr_t>(first) % element.alignment() == 0;
    }
    for (size_t i = 0; i < count; ++i) {
      if (!object(follow(first + i * sizeof(uoffset_t)), element)) return false;
    }
    return true;
  }

  bool charge(size_t bytes) {
    if (bytes > bytes_left_) return false;
    bytes_left_ -= bytes;
    return true;
  }

  size_t bytes_left_;
};

}  // namespace

bool is_safe_to_unpack(std::span<const std::byte> bytes, const TypeTable& type) {
  return Walk(bytes.size()).table(follow(reinterpret_cast<const uint8_t*>(bytes.data())), type);
}

}  // namespace spate::wire
