#include "fuzz/examples.h"

#include <flatbuffers/idl.h>
#include <flatbuffers/util.h>
#include <fmt/core.h>

#include <map>
#include <vector>

#include "base/check.h"

namespace spate::fuzz {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Type;
using Offset = flatbuffers::Offset<void>;

constexpr size_t vector_length = 2;

bool is_inline(const Type& type) { return IsScalar(type.base_type) || IsStruct(type); }

void push_inline(FlatBufferBuilder& builder, const Type& type) {
  const std::vector<uint8_t> ones(InlineSize(type), 1);
  builder.Align(InlineAlignment(type));
  builder.PushBytes(ones.data(), ones.size());
}

Offset add_object(FlatBufferBuilder& builder, const Type& type);

Offset add_vector(FlatBufferBuilder& builder, const Type& element) {
  if (is_inline(element)) {
    const size_t alignment = InlineAlignment(element);
    builder.StartVector(vector_length * InlineSize(element) / alignment, alignment);
    for (size_t i = 0; i < vector_length; ++i) push_inline(builder, element);
    return {builder.EndVector(vector_length)};
  }
  std::vector<Offset> objects(vector_length);
  for (Offset& object : objects) object = add_object(builder, element);
  return builder.CreateVector(objects).Union();
}

Offset add_table(FlatBufferBuilder& builder, const flatbuffers::StructDef& table) {
  std::map<flatbuffers::voffset_t, Offset> objects;
  for (const flatbuffers::FieldDef* field : table.fields.vec) {
    const flatbuffers::Value& value = field->value;
    SPATE_CHECK(!field->deprecated && !IsUnion(value.type));  // See wire/unpack_check.h.
    if (!is_inline(value.type)) objects[value.offset] = add_object(builder, value.type);
  }
  const flatbuffers::uoffset_t start = builder.StartTable();
  for (const auto& [slot, object] : objects) builder.AddOffset(slot, object);
  for (const flatbuffers::FieldDef* field : table.fields.vec) {
    if (!is_inline(field->value.type)) continue;
    push_inline(builder, field->value.type);
    builder.TrackField(field->value.offset, builder.GetSize());
  }
  return {builder.EndTable(start)};
}

Offset add_object(FlatBufferBuilder& builder, const Type& type) {
  if (IsString(type)) return builder.CreateString("example").Union();
  if (IsVector(type)) return add_vector(builder, type.VectorType());
  SPATE_CHECK(type.struct_def != nullptr);
  return add_table(builder, *type.struct_def);
}

}  // namespace

std::string example_of(std::string_view schema, std::string_view table) {
  const std::string path = fmt::format("{}/{}.fbs", SPATE_SCHEMAS, schema);
  std::string source;
  SPATE_CHECK(flatbuffers::LoadFile(path.c_str(), false, &source));
  flatbuffers::Parser parser;
  const char* folders[] = {SPATE_SCHEMAS, nullptr};
  SPATE_CHECK(parser.Parse(source.c_str(), folders, path.c_str()));
  const flatbuffers::StructDef* found = parser.LookupStruct(fmt::format("spate.wire.{}", table));
  SPATE_CHECK(found != nullptr);

  FlatBufferBuilder builder;
  builder.Finish(add_table(builder, *found));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

}  // namespace spate::fuzz
