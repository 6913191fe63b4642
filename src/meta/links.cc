#include "meta/links.h"

#include <ranges>

#include "meta/detachments.h"
#include "meta/keys.h"
#include "meta/procedures.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

constexpr size_t max_outcome_bytes = 2 * kib;
constexpr size_t max_link_record_bytes = 64 * kib;
constexpr size_t links_per_review_page = 64;

void write_link(kv::Transaction& transaction, InodeId id, const Link& link) {
  transaction.set(keys::link(id), wire::encode_record(link));
}

// The innermost link around the directory, and the way down from there.
Result<std::pair<InodeId, std::string>> covering_link(Inodes& inodes, const Inode& directory) {
  InodeId link = InodeId::none;
  std::string key;
  SPATE_TRY(inodes.climb(directory, [&](const Inode& at) {
    if (link == InodeId::none && is_link_top(at)) link = at.id;
    if (link == InodeId::none && key.size() <= wire::max_object_key_bytes) {
      key.insert(0, at.name + '/');
    }
  }));
  return std::pair(link, std::move(key));
}

Result<> attach_link(Inodes& inodes, const wire::BucketRequestT& request, Inode top) {
  kv::Transaction& transaction = inodes.transaction();
  if (!request.bucket || !request.credentials) return fail(EINVAL, "no bucket is named");
  if (!acts_as_owner(unchecked(*request.caller), top)) {
    return fail(EPERM, "only its owner or root may link a directory");
  }
  if (!request.credentials->metadata_service.empty() && request.caller->uid != 0) {
    return fail(EPERM, "only root may use the role of the meta servers' machines");
  }
  Link link;
  if (is_link_top(top)) {
    link = SPATE_TRY(load_link(transaction, top.id));
    if (link.bucket->name != request.bucket->name ||
        link.bucket->prefix != request.bucket->prefix) {
      return fail(EINVAL, "it is linked to s3://{}/{}", link.bucket->name, link.bucket->prefix);
    }
  } else {
    if (SPATE_TRY(covering_link(inodes, top)).first != InodeId::none) {
      return fail(EINVAL, "it lies within a directory that is linked");
    }
    if (SPATE_TRY(read_counter(transaction, keys::link_count(), kv::Read::serializable)) >=
        wire::max_bucket_links) {
      return fail(EMLINK, "a cluster may have {} links", wire::max_bucket_links);
    }
    SPATE_TRY(check_attached(inodes, top));
    top.bucket_link = top.id;
    SPATE_TRY(inodes.save(top));
    transaction.add(keys::link_count(), 1);
    SPATE_TRY(raise_format(transaction, format_with_buckets));
  }
  link.bucket = std::make_unique<wire::BucketT>(*request.bucket);
  link.credentials = std::make_unique<wire::CredentialsT>(*request.credentials);
  if (wire::encode(link).size() > max_link_record_bytes) {
    return fail(E2BIG, "a link's settings may take {} bytes", max_link_record_bytes);
  }
  write_link(transaction, top.id, link);
  return {};
}

Result<> drop_link_if_unused(kv::Transaction& transaction, WallTime now, InodeId link) {
  if (SPATE_TRY(Inodes(transaction, now).find(link)) ||
      !SPATE_TRY(transaction.get(keys::link(link), kv::Read::serializable)) ||
      SPATE_TRY(read_counter(transaction, keys::link_files(link), kv::Read::serializable)) != 0) {
    return {};
  }
  transaction.clear(keys::link(link));
  transaction.clear(keys::link_files(link));
  transaction.clear_range(keys::object_keys(link));
  transaction.add(keys::link_count(), -1);
  return {};
}

}  // namespace

Result<Link> load_link(kv::Transaction& transaction, InodeId link) {
  std::optional<Link> record =
      SPATE_TRY(read_record<Link>(transaction, keys::link(link), "a link"));
  if (!record) return fail(ESTALE, "its link to a bucket no longer exists");
  return *std::move(record);
}

Result<> check_link_owner(Inodes& inodes, const Caller& caller, InodeId link) {
  if (caller.uid == 0) return {};
  const std::optional<Inode> top = SPATE_TRY(inodes.find(link));
  if (top && acts_as_owner(unchecked(caller), *top)) return {};
  return fail(EPERM, "only root or the owner of the linked directory may use its bucket");
}

Result<std::optional<wire::KeyRecordT>> read_key(kv::Transaction& transaction, InodeId link,
                                                 std::string_view key) {
  return read_record<wire::KeyRecordT>(transaction, keys::object_key(link, key), "a key's record");
}

void write_key(kv::Transaction& transaction, InodeId link, std::string_view key,
               const wire::KeyRecordT& record) {
  transaction.set(keys::object_key(link, key), wire::encode_record(record));
}

Result<std::optional<Object>> read_object(kv::Transaction& transaction, const Inode& file) {
  if (!is_file(file) || file.bucket_link == InodeId::none) return std::nullopt;
  auto object =
      SPATE_TRY(read_record<Object>(transaction, keys::object(file.id), "an object's record"));
  if (!object) return fail(EBADMSG, "the record of its object is missing");
  return object;
}

Result<std::optional<Object>> read_object(kv::Transaction& transaction, const Inode& file,
                                          InodeId link, std::string_view key) {
  if (file.bucket_link != link) return std::nullopt;
  std::optional<Object> object = SPATE_TRY(read_object(transaction, file));
  if (object && object->key != key) object.reset();
  return object;
}

void write_object(kv::Transaction& transaction, InodeId file, const Object& object) {
  transaction.set(keys::object(file), wire::encode_record(object));
}

void bind_object(kv::Transaction& transaction, Inode& file, InodeId link, const Object& object) {
  forget_object(transaction, file);
  file.bucket_link = link;
  transaction.add(keys::link_files(link), 1);
  write_object(transaction, file.id, object);
}

void forget_object(kv::Transaction& transaction, Inode& file) {
  if (!is_file(file) || file.bucket_link == InodeId::none) return;
  transaction.clear(keys::object(file.id));
  transaction.add(keys::link_files(std::exchange(file.bucket_link, InodeId::none)), -1);
  file.release_mark = 0;
}

void start_epoch(Inodes& inodes, Inode& file) {
  if (file.write_reach > 0) return inodes.begin_cut(file);
  file.epoch = next_epoch(file.epoch, inodes.now_ns());
}

bool undo_release(Inodes& inodes, Inode& file, const Object& object) {
  if (!file.backed || object.data_version == 0 || !file.seals.empty()) return false;
  start_epoch(inodes, file);
  file.backed = false;
  ++file.data_version;
  forget_object(inodes.transaction(), file);
  inodes.save_bookkeeping(file);
  return true;
}

Result<std::optional<AtKey>> find_at_key(Inodes& inodes, InodeId link, std::string_view key) {
  std::optional<Inode> next = SPATE_TRY(inodes.find(link));
  AtKey found;
  for (const auto name : std::views::split(key, '/')) {
    if (!next || !is_directory(*next)) return std::nullopt;
    found.directory = *std::move(next);
    found.name.assign(name.begin(), name.end());
    next = SPATE_TRY(inodes.look_up(found.directory.id, found.name));
  }
  if (!next) return std::nullopt;
  found.inode = *std::move(next);
  return found;
}

Result<std::vector<InodeId>> review_links(kv::Store& store, WallTime now) {
  std::vector<InodeId> due;
  Sweep sweep(keys::links());
  do {
    for (const auto& [key, value] : SPATE_TRY(sweep.next_page(store, links_per_review_page))) {
      const InodeId id = keys::inode_in(key);
      const Result<Link> link = wire::decode_record<Link>(value, "a link");
      if (link && link->policy && unix_seconds(now) - link->last_run_s >= link->policy->every_s) {
        due.push_back(id);
      }
      const Result<> dropped = kv::run_transaction(store, [&](kv::Transaction& transaction) {
        return drop_link_if_unused(transaction, now, id);
      });
      if (!dropped && !is_damage(dropped.error())) return fail(dropped.error());
    }
  } while (!sweep.at_start());
  return due;
}

Result<wire::BucketReplyT> run(Context& context, const wire::BucketRequestT& request) {
  using enum wire::BucketAction;
  Inodes& inodes = context.inodes;
  if (request.action > MAX) return refuse(EINVAL);
  const Inode directory = SPATE_TRY(inodes.load(request.directory));
  if (!is_directory(directory)) return refuse(ENOTDIR);
  if (request.action == attach) SPATE_TRY(attach_link(inodes, request, directory));

  wire::BucketReplyT reply;
  std::tie(reply.link, reply.key) =
      SPATE_TRY(covering_link(inodes, SPATE_TRY(inodes.load(directory.id))));
  if (reply.link == InodeId::none) {
    return fail(ENOLINK, "it is not linked to a bucket; see 'spate link --help'");
  }
  if (reply.key.size() > wire::max_object_key_bytes) return refuse(ENAMETOOLONG);
  Link link = SPATE_TRY(load_link(inodes.transaction(), reply.link));
  if (request.action == set_policy || request.action == note_run) {
    SPATE_TRY(check_link_owner(inodes, *request.caller, reply.link));
    if (reply.link != directory.id) {
      return fail(EINVAL, "a policy is for the whole of a linked directory, and this lies in one");
    }
    link.last_run_s = request.action == note_run ? inodes.now_ns() / std::nano::den : 0;
    link.last_outcome = request.outcome.substr(0, max_outcome_bytes);
    if (request.action == set_policy) {
      link.policy = request.policy ? std::make_unique<wire::TierPolicyT>(*request.policy) : nullptr;
      if (link.policy) *link.policy->caller = unchecked(*request.caller);
    }
    write_link(inodes.transaction(), reply.link, link);
  }
  *link.credentials = {};
  reply.record = std::make_unique<Link>(std::move(link));
  return reply;
}

}  // namespace spate::meta
