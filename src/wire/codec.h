// Encodes and verifies messages and stored records, given as FlatBuffers object types (`…T`).
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/buffer.h"
#include "base/result.h"
#include "wire/unpack_check.h"

namespace spate::wire {

// The newest format of stored records that this build reads, and the one that it writes. Adding a
// field that older builds may ignore does not change it.
inline constexpr uint32_t record_format = 1;

// Takes over the bytes of a finished builder.
Buffer take_message(flatbuffers::FlatBufferBuilder& builder);

template <class T>
Buffer encode(const T& message) {
  flatbuffers::FlatBufferBuilder builder(512);
  builder.Finish(T::TableType::Pack(builder, &message));
  return take_message(builder);
}

// `bytes` must be aligned to 8, as those of any whole Buffer are.
template <class T>
Result<T> decode(std::span<const std::byte> bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (bytes.size() < sizeof(flatbuffers::uoffset_t) ||
      !flatbuffers::Verifier(data, bytes.size()).VerifyBuffer<typename T::TableType>(nullptr) ||
      !is_safe_to_unpack(bytes, *T::TableType::MiniReflectTypeTable())) {
    return fail(EPROTO, "malformed message of {} bytes", bytes.size());
  }
  T message;
  flatbuffers::GetRoot<typename T::TableType>(data)->UnPackTo(&message);
  return message;
}

// Adds and checks the envelope of a stored record: its format and a checksum.
std::string seal_record(const Buffer& body, uint32_t format = record_format);
Result<Buffer> unseal_record(std::string_view stored, std::string_view name,
                             uint32_t newest_format = record_format);

template <class T>
std::string encode_record(const T& record) {
  return seal_record(encode(record));
}

// Fails with EBADMSG if the record is damaged, and EPROTONOSUPPORT if a newer release wrote it.
// `name` says in the message what the record is, such as "inode 12".
template <class T>
Result<T> decode_record(std::string_view stored, std::string_view name,
                        uint32_t newest_format = record_format) {
  const Buffer body = SPATE_TRY(unseal_record(stored, name, newest_format));
  Result<T> record = decode<T>(body.span());
  if (!record) return fail(EBADMSG, "{} is malformed", name);
  return record;
}

}  // namespace spate::wire
