#include "meta/attributes.h"

#include <array>

#include "meta/keys.h"
#include "meta/procedures.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

constexpr std::string_view capabilities_name = "security.capability";

constexpr std::array<std::string_view, 3> attribute_prefixes{"user.", "trusted.", "security."};

using AttributeValue = std::optional<std::string>;

Result<> check_attribute_name_size(std::string_view name) {
  if (name.empty() || name.size() > wire::max_attribute_name_bytes) {
    return fail(ERANGE, "an attribute's name takes 1 to {} bytes", wire::max_attribute_name_bytes);
  }
  return {};
}

Result<> check_attribute_namespace(std::string_view name) {
  for (const std::string_view prefix : attribute_prefixes) {
    if (!name.starts_with(prefix)) continue;
    if (name == prefix || name.contains('\0')) return refuse(EINVAL);
    return {};
  }
  return fail(EOPNOTSUPP, "an attribute's name must begin with user., trusted. or security.");
}

bool shows_attributes(const Inodes& inodes, const Inode& inode) {
  return inode.attribute_list_bytes != 0 && !inodes.is_above_scope(inode.id);
}

Result<AttributeValue> read_attribute(Inodes& inodes, const Inode& inode, std::string_view name) {
  if (!shows_attributes(inodes, inode)) return std::nullopt;
  auto record = SPATE_TRY(read_record<wire::AttributeRecordT>(
      inodes.transaction(), keys::attribute(inode.id, name), "an extended attribute"));
  if (!record) return std::nullopt;
  return std::move(record->value);
}

void erase_attribute(Inodes& inodes, Inode& inode, std::string_view name, std::string_view value) {
  inodes.transaction().clear(keys::attribute(inode.id, name));
  inode.attribute_list_bytes -= static_cast<uint32_t>(name.size() + 1);
  inode.attribute_bytes -= static_cast<uint32_t>(name.size() + 1 + value.size());
}

Result<> add_attribute(Inodes& inodes, Inode& inode, std::string_view name, std::string value) {
  inode.attribute_list_bytes += static_cast<uint32_t>(name.size() + 1);
  inode.attribute_bytes += static_cast<uint32_t>(name.size() + 1 + value.size());
  if (inode.attribute_list_bytes > wire::max_attribute_list_bytes ||
      inode.attribute_bytes > wire::max_attribute_bytes) {
    return fail(ENOSPC, "its attributes may take {} bytes, and their names {}",
                wire::max_attribute_bytes, wire::max_attribute_list_bytes);
  }
  inodes.transaction().set(keys::attribute(inode.id, name),
                           wire::encode_record(wire::AttributeRecordT{.value = std::move(value)}));
  return {};
}

Result<std::string> list_attributes(Inodes& inodes, const Caller& caller, const Inode& inode) {
  std::string names;
  if (!shows_attributes(inodes, inode)) return names;
  const auto records = SPATE_TRY(inodes.transaction().get_range(
      keys::attributes(inode.id), inode.attribute_list_bytes, kv::Read::snapshot));
  for (const kv::KeyValue& record : records) {
    const std::string_view name = keys::name_in(record.key);
    // The kernel passes a listing on as it is, so this holds for a checked caller too.
    if (name.starts_with("trusted.") && caller.uid != 0) continue;
    names += name;
    names += '\0';
  }
  return names;
}

}  // namespace

bool is_attribute_name(std::string_view name) {
  return check_attribute_name_size(name) && check_attribute_namespace(name);
}

Result<bool> has_capabilities(Inodes& inodes, const Inode& file) {
  return SPATE_TRY(read_attribute(inodes, file, capabilities_name)).has_value();
}

Result<> drop_capabilities(Inodes& inodes, Inode& file) {
  const AttributeValue value = SPATE_TRY(read_attribute(inodes, file, capabilities_name));
  if (value) erase_attribute(inodes, file, capabilities_name, *value);
  return {};
}

Result<wire::GetAttributeReplyT> run(Context& context, const wire::GetAttributeRequestT& request) {
  Inodes& inodes = context.inodes;
  const Caller& caller = *request.caller;
  if (!request.list) SPATE_TRY(check_attribute_name_size(request.name));
  const Inode inode =
      SPATE_TRY(resolve_existing(inodes, caller, request.at, request.path, /*follow=*/false));
  if (request.list) {
    return wire::GetAttributeReplyT{.value = SPATE_TRY(list_attributes(inodes, caller, inode))};
  }
  SPATE_TRY(check_attribute_access(caller, inode, request.name, may_read));
  SPATE_TRY(check_attribute_namespace(request.name));
  AttributeValue value = SPATE_TRY(read_attribute(inodes, inode, request.name));
  if (!value) return refuse(ENODATA);
  return wire::GetAttributeReplyT{.value = *std::move(value)};
}

Result<wire::InodeReplyT> run(Context& context, const wire::SetAttributeRequestT& request) {
  using enum wire::AttributeChange;
  Inodes& inodes = context.inodes;
  const Caller& caller = *request.caller;
  if (request.change > MAX) return refuse(EINVAL);
  SPATE_TRY(check_attribute_name_size(request.name));
  if (request.value.size() > wire::max_attribute_value_bytes) {
    return fail(E2BIG, "an attribute's value may take {} bytes", wire::max_attribute_value_bytes);
  }
  Inode inode =
      SPATE_TRY(resolve_existing(inodes, caller, request.at, request.path, /*follow=*/false));
  SPATE_TRY(check_attribute_access(caller, inode, request.name, may_write));
  SPATE_TRY(check_attribute_namespace(request.name));

  const AttributeValue old = SPATE_TRY(read_attribute(inodes, inode, request.name));
  if (old && request.change == create) return refuse(EEXIST);
  if (!old && (request.change == replace || request.change == remove)) return refuse(ENODATA);
  if (old) erase_attribute(inodes, inode, request.name, *old);
  if (request.change != remove) {
    SPATE_TRY(add_attribute(inodes, inode, request.name, request.value));
  }
  inode.ctime_ns = inodes.now_ns();
  SPATE_TRY(inodes.save(inode));
  return reply_with(SPATE_TRY(inodes.with_attributes(std::move(inode))));
}

}  // namespace spate::meta
