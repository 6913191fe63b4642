// The procedure that moves one file between its states: ordinary, exported and backed.
#include "meta/keys.h"
#include "meta/links.h"
#include "meta/procedures.h"

namespace spate::meta {
namespace {

// A recall that has taken this long was given up.
constexpr int64_t pin_lifetime_s = 24 * 3600;

class ObjectChange {
 public:
  ObjectChange(Context& context, const wire::ObjectRequestT& request, Inode file,
               std::optional<Object> object)
      : context_(context),
        inodes_(context.inodes),
        transaction_(inodes_.transaction()),
        request_(request),
        file_(std::move(file)),
        has_object_(object.has_value()),
        object_(std::move(object).value_or(Object{})) {}

  Result<wire::ObjectReplyT> run() {
    const Inode file_before = file_;
    const Object object_before = object_;
    SPATE_TRY(act());
    if (file_ != file_before) inodes_.save_bookkeeping(file_);
    if (file_.bucket_link != InodeId::none) {
      if (object_ != object_before) write_object(transaction_, file_.id, object_);
      reply_.object = std::make_unique<Object>(std::move(object_));
    }
    wire::OpenReplyT granted = SPATE_TRY(reply_with_grant(context_, std::move(file_), false));
    reply_.inode = std::move(granted.inode);
    reply_.grant = std::move(granted.grant);
    if (may_write_chunks_) reply_.grant->write_reach = reply_.inode->write_reach;
    return std::move(reply_);
  }

 private:
  int64_t now_s() const { return inodes_.now_ns() / std::nano::den; }
  bool is_clean() const { return has_object_ && wire::is_same_as_object(file_, object_); }

  Result<> act() {
    using enum wire::ObjectAction;
    if (request_.action >= begin_export) {
      const InodeId link = request_.action <= end_export ? request_.link : file_.bucket_link;
      SPATE_TRY(check_link_owner(inodes_, *request_.caller, link));
    }
    switch (request_.action) {
      // What a loader finds on the storage nodes counts only once earlier releases are shut out.
      case show:
        return file_.backed ? check_not_cutting(context_, file_) : Result<>();
      case load:
        return allow_load();
      case touch:
        object_.loaded_s = now_s();
        return {};
      case pin:
        return begin_recall();
      case unpin:
        return end_recall();
      case begin_export:
        return prepare_export();
      case note_upload:
        return change_key([this](wire::KeyRecordT& record) { record.upload = request_.upload; });
      case end_export:
        return record_export();
      case forget:
        undo_release(inodes_, file_, object_);
        if (!file_.backed) forget_object(transaction_, file_);
        return {};
      case mark:
        mark_for_release();
        return {};
      case begin_release:
        return allow_release();
      case end_release:
        object_.loaded_bytes -= std::min(object_.loaded_bytes, request_.bytes);
        return {};
    }
    return refuse(EINVAL);
  }

  Result<> allow_chunk_writes() {
    if (!file_.backed) return fail(ESTALE, "it is no longer backed by its object");
    may_write_chunks_ = true;
    return check_not_cutting(context_, file_);
  }

  Result<> allow_load() {
    SPATE_TRY(allow_chunk_writes());
    const uint64_t chunks =
        round_up(file_.length, file_.layout.chunk_bytes()) / file_.layout.chunk_bytes();
    file_.write_reach = std::max<uint64_t>(file_.write_reach,
                                           std::min<uint64_t>(chunks, file_.layout.stripe_width()));
    if (!file_.seals.empty()) file_.sealed_epoch = file_.epoch;
    object_.loaded_bytes += std::min(request_.bytes, file_.length - object_.loaded_bytes);
    object_.loaded_s = now_s();
    return {};
  }

  Result<> allow_release() {
    if (object_.pinned_s != 0 && now_s() - object_.pinned_s < pin_lifetime_s) {
      return fail(EBUSY, "it is being recalled");
    }
    object_.pinned_s = 0;
    object_.data_version = 0;
    return allow_chunk_writes();
  }

  // The new epoch shuts out the releases that are under way.
  Result<> begin_recall() {
    if (!file_.backed) return {};
    SPATE_TRY(check_mutable(file_));
    if (std::exchange(object_.pinned_s, now_s()) == 0) start_epoch(inodes_, file_);
    return {};
  }

  // This one shuts out loads, which would undo writes. If the pin has been lost, the file stays
  // backed.
  Result<> end_recall() {
    if (!file_.backed || object_.pinned_s == 0 || file_.epoch != request_.epoch) return {};
    SPATE_TRY(check_mutable(file_));
    start_epoch(inodes_, file_);
    file_.backed = false;
    ++file_.data_version;
    object_.pinned_s = 0;
    return {};
  }

  template <class Change>
  Result<> change_key(Change change) {
    if (request_.key.empty() || request_.key.size() > wire::max_object_key_bytes) {
      return fail(ENAMETOOLONG, "a key may have {} bytes", wire::max_object_key_bytes);
    }
    if (request_.etag.size() > wire::max_etag_bytes || request_.upload.size() > 4 * kib) {
      return fail(EINVAL, "the bucket gave an impossible ETag or upload id");
    }
    SPATE_TRY(load_link(transaction_, request_.link));
    const auto before = SPATE_TRY(read_key(transaction_, request_.link, request_.key));
    reply_.known = std::make_unique<wire::KeyRecordT>(before.value_or(wire::KeyRecordT{}));
    change(*reply_.known);
    if (*reply_.known != before.value_or(wire::KeyRecordT{})) {
      write_key(transaction_, request_.link, request_.key, *reply_.known);
    }
    return {};
  }

  // A file with several names is exported under one of them.
  Result<bool> is_exported() {
    if (!is_clean() || file_.bucket_link != request_.link) return false;
    if (object_.key == request_.key || file_.links < 2) return object_.key == request_.key;
    const std::optional<AtKey> found = SPATE_TRY(find_at_key(inodes_, request_.link, object_.key));
    return found && found->inode.id == file_.id;
  }

  Result<> prepare_export() {
    reply_.is_exported = SPATE_TRY(is_exported());
    if (reply_.is_exported) return {};
    SPATE_TRY(change_key([](auto&) {}));
    for (const uint64_t id : reply_.known->inodes) {
      std::optional<Inode> other = SPATE_TRY(inodes_.find(InodeId{id}));
      if (!other || other->id == file_.id || other->links == 0) continue;
      const auto theirs = SPATE_TRY(read_object(transaction_, *other, request_.link, request_.key));
      if (!theirs) continue;
      if (other->backed) {
        if (theirs->etag != request_.etag) continue;  // That is not the object to be replaced.
        reply_.dependent = other->id;
        return {};
      }
      forget_object(transaction_, *other);
      inodes_.save_bookkeeping(*other);
    }
    return {};
  }

  Result<> record_export() {
    SPATE_TRY(change_key([](auto&) {}));
    // This may come late, after another export of the key and its release.
    std::vector<uint64_t> named{raw(file_.id)};
    for (const uint64_t id : reply_.known->inodes) {
      const std::optional<Inode> other = SPATE_TRY(inodes_.find(InodeId{id}));
      if (other && other->id != file_.id && other->backed && other->links > 0 &&
          SPATE_TRY(read_object(transaction_, *other, request_.link, request_.key))) {
        named.push_back(id);
      }
    }
    write_key(transaction_, request_.link, request_.key,
              {.etag = request_.etag, .inodes = std::move(named)});
    reply_.is_exported = file_.data_version == request_.data_version;
    if (!reply_.is_exported) {
      if (!file_.backed) forget_object(transaction_, file_);
      return {};
    }
    object_.key = request_.key;
    object_.etag = request_.etag;
    if (!file_.backed) object_.data_version = file_.data_version;
    bind_object(transaction_, file_, request_.link, object_);
    return {};
  }

  void mark_for_release() {
    if (file_.backed || !is_clean() || !file_.seals.empty() || file_.release_mark != 0) return;
    file_.release_mark = inodes_.now_ns();
    transaction_.set(keys::release(file_.id), kv::encode_counter(file_.release_mark));
  }

  Context& context_;
  Inodes& inodes_;
  kv::Transaction& transaction_;
  const wire::ObjectRequestT& request_;
  Inode file_;
  const bool has_object_;
  Object object_;
  bool may_write_chunks_ = false;
  wire::ObjectReplyT reply_;
};

}  // namespace

Result<wire::ObjectReplyT> run(Context& context, const wire::ObjectRequestT& request) {
  Inode file = SPATE_TRY(context.inodes.load(request.inode));
  if (!is_file(file)) return refuse(EINVAL);
  std::optional<Object> object = SPATE_TRY(read_object(context.inodes.transaction(), file));
  return ObjectChange(context, request, std::move(file), std::move(object)).run();
}

}  // namespace spate::meta
