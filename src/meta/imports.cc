// The procedure that brings a linked directory into line with a page of its bucket's listing.
#include <ranges>

#include "meta/keys.h"
#include "meta/links.h"
#include "meta/naming.h"
#include "meta/procedures.h"
#include "meta/quotas.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

constexpr size_t max_dependents = 1024;
constexpr size_t max_known_keys = 2 * wire::max_imported_objects;

// Empty if it can be one.
std::string_view why_no_path(std::string_view path) {
  if (path.contains('\0')) return "it has a NUL";
  for (const auto part : std::views::split(path, '/')) {
    const std::string_view name(part.begin(), part.end());
    if (name.empty()) return "it has a slash at its start, or two together";
    if (name == "." || name == "..") return "it has the name . or ..";
    if (name.size() > wire::max_name_bytes) return "it has a name of over 255 bytes";
  }
  return {};
}

class Importer {
 public:
  Importer(Context& context, const wire::ImportRequestT& request, Inode top)
      : context_(context),
        inodes_(context.inodes),
        request_(request),
        caller_(unchecked(*request.caller)),
        top_(std::move(top)) {}

  // Goes through the listing and the link's own keys together.
  Result<wire::ImportReplyT> run() {
    kv::KeyRange range{keys::object_key(top_.id, request_.after) + '\0',
                       keys::object_keys(top_.id).end};
    if (!request_.is_last)
      range.end = keys::object_key(top_.id, request_.objects.back()->key) + '\0';
    const auto known =
        SPATE_TRY(inodes_.transaction().get_range(range, max_known_keys, kv::Read::serializable));

    reply_.through = request_.after;
    for (auto next = known.begin(); next != known.end() || known.size() < max_known_keys;) {
      const wire::ListedObjectT* listed =
          reply_.done < request_.objects.size() ? request_.objects[reply_.done].get() : nullptr;
      reply_.is_complete = listed == nullptr && next == known.end();
      if (reply_.is_complete || !has_ids_for(listed)) break;
      std::optional<wire::KeyRecordT> record;
      if (next != known.end() && (listed == nullptr || keys::name_in(next->key) <= listed->key)) {
        reply_.through = keys::name_in(next->key);
        record =
            SPATE_TRY(wire::decode_record<wire::KeyRecordT>((next++)->value, "a key's record"));
        if (listed == nullptr || listed->key != reply_.through) {
          SPATE_TRY(note_absence(reply_.through, *record));
          continue;
        }
      }
      SPATE_TRY(import(*listed, record.value_or(wire::KeyRecordT{})));
      reply_.through = listed->key;
      ++reply_.done;
    }
    return std::move(reply_);
  }

 private:
  bool has_ids_for(const wire::ListedObjectT* listed) const {
    return listed == nullptr ||
           std::cmp_less(std::ranges::count(listed->key, '/'), context_.spare_ids.size());
  }

  Result<> skip(const wire::ListedObjectT& listed, std::string_view reason) {
    auto& skipped = *reply_.skipped.emplace_back(std::make_unique<wire::SkippedKeyT>());
    skipped.key = listed.key;
    skipped.reason = reason;
    return {};
  }

  Result<Inode> add(const Inode& directory, std::string_view name, wire::FileKind kind,
                    uint32_t mode) {
    context_.fresh_id = context_.spare_ids.front();
    context_.spare_ids = context_.spare_ids.subspan(1);
    return add_inode(context_, caller_, {directory, std::string(name)}, kind,
                     mode & ~request_.umask);
  }

  // False if something else is in the way.
  Result<bool> enter_directory(std::string_view path) {
    if (directory_path_ == path) return true;
    directory_path_.reset();
    directory_ = top_;
    for (const auto part : std::views::split(path, '/')) {
      const std::string_view name(part.begin(), part.end());
      if (std::optional<Inode> child = SPATE_TRY(inodes_.look_up(directory_.id, name))) {
        if (!is_directory(*child) || is_link_top(*child)) return false;
        directory_ = *std::move(child);
      } else {
        if (!directory_.seals.empty()) return false;
        directory_ = SPATE_TRY(add(directory_, name, wire::FileKind::directory, 0777));
        SPATE_TRY(inodes_.save(directory_));
      }
    }
    directory_path_ = path;
    return true;
  }

  Result<> import(const wire::ListedObjectT& listed, wire::KeyRecordT record) {
    const std::string_view key = listed.key;
    const bool is_folder = key.ends_with('/');
    const std::string_view reason =
        why_no_path(is_folder && key != "/" ? key.substr(0, key.size() - 1) : key);
    if (!reason.empty()) return skip(listed, reason);
    if (is_folder && listed.length != 0) return skip(listed, "it ends with a slash, but has data");
    const size_t name_start = key.rfind('/') + 1;
    if (!SPATE_TRY(enter_directory(key.substr(0, std::max<size_t>(name_start, 1) - 1)))) {
      return skip(listed, "one of its directories is a file, is sealed, or has a link of its own");
    }
    if (is_folder) return {};

    const std::string_view name = key.substr(name_start);
    constexpr std::string_view as_sealed = "its file or directory is sealed";
    if (std::optional<Inode> present = SPATE_TRY(inodes_.look_up(directory_.id, name))) {
      if (is_directory(*present)) return skip(listed, "a directory has its name");
      const auto object = SPATE_TRY(read_object(inodes_.transaction(), *present, top_.id, key));
      if ((object ? object->etag : record.etag) == listed.etag) return {};
      // An ordinary file may be the last copy of what was exported, or have a writer.
      if (!object || !present->backed || undo_release(inodes_, *present, *object))
        return skip(listed, "a file that was made or changed here has its name");
      if (!present->seals.empty()) return skip(listed, as_sealed);
      if (!request_.refresh) return skip(listed, "it has changed, which --refresh would pick up");
      SPATE_TRY(remove(directory_, name, *std::move(present)));
      ++reply_.replaced;
    } else {
      if (!directory_.seals.empty()) return skip(listed, as_sealed);
      ++reply_.added;
    }
    SPATE_TRY(keep_dependents(key, record, /*is_same=*/record.etag == listed.etag));
    if (record.inodes.size() >= max_dependents) {
      return fail(EMLINK, "{} files that were moved away from {} still need its object",
                  max_dependents, key);
    }
    record.etag = listed.etag;
    record.inodes.push_back(raw(SPATE_TRY(add_file(name, listed))));
    write_key(inodes_.transaction(), top_.id, key, record);
    return {};
  }

  Result<InodeId> add_file(std::string_view name, const wire::ListedObjectT& listed) {
    Inode file = SPATE_TRY(add(directory_, name, wire::FileKind::file, 0666));
    file.layout = SPATE_TRY(layout_for(context_, directory_.layout));
    file.epoch = Epoch::first;
    file.length = file.allocated_bytes = listed.length;
    file.atime_ns = file.mtime_ns = listed.mtime_ns;
    file.backed = true;
    SPATE_TRY(context_.trees.charge(file.tree, {.bytes = file.length}));
    SPATE_TRY(check_quotas(context_.trees));
    bind_object(inodes_.transaction(), file, top_.id, {.key = listed.key, .etag = listed.etag});
    SPATE_TRY(inodes_.save(file));
    return file.id;
  }

  Result<> remove(const Inode& directory, std::string_view name, Inode file) {
    SPATE_TRY(check_removal(caller_, directory, file));
    return drop_name(context_.trees, directory, name, std::move(file));
  }

  // Leaves the record only the files that still name its object. If that has changed or gone, an
  // ordinary file must not be released on the strength of it, while a backed one waits for it to be
  // restored.
  Result<> keep_dependents(std::string_view key, wire::KeyRecordT& record, bool is_same) {
    for (const uint64_t id : std::exchange(record.inodes, {})) {
      std::optional<Inode> file = SPATE_TRY(inodes_.find(InodeId{id}));
      if (!file || !SPATE_TRY(read_object(inodes_.transaction(), *file, top_.id, key))) continue;
      if (is_same || file->backed) {
        if (file->links > 0) record.inodes.push_back(id);
      } else {
        forget_object(inodes_.transaction(), *file);
        inodes_.save_bookkeeping(*file);
      }
    }
    return {};
  }

  // Only a backed file goes with its object. Any other has bytes of its own.
  Result<> note_absence(std::string_view key, wire::KeyRecordT record) {
    if (!request_.refresh) return {};
    std::optional<AtKey> found = SPATE_TRY(find_at_key(inodes_, top_.id, key));
    std::optional<Object> object;
    if (found) object = SPATE_TRY(read_object(inodes_.transaction(), found->inode, top_.id, key));
    if (found && object && found->inode.backed && found->inode.seals.empty() &&
        !undo_release(inodes_, found->inode, *object)) {
      SPATE_TRY(remove(found->directory, found->name, std::move(found->inode)));
      ++reply_.removed;
    }
    SPATE_TRY(keep_dependents(key, record, /*is_same=*/false));
    record.etag.clear();
    if (record.upload.empty() && record.inodes.empty()) {
      inodes_.transaction().clear(keys::object_key(top_.id, key));
    } else {
      write_key(inodes_.transaction(), top_.id, key, record);
    }
    return {};
  }

  Context& context_;
  Inodes& inodes_;
  const wire::ImportRequestT& request_;
  const Caller caller_;
  const Inode top_;
  // That of the last key.
  Inode directory_;
  std::optional<std::string> directory_path_;
  wire::ImportReplyT reply_;
};

Result<> check_listing(const wire::ImportRequestT& request) {
  if (request.objects.size() > wire::max_imported_objects ||
      (request.objects.empty() && !request.is_last)) {
    return fail(EINVAL, "a request may have 1 to {} objects", wire::max_imported_objects);
  }
  std::string_view last = request.after;
  for (const auto& listed : request.objects) {
    if (listed->key <= last) return fail(EINVAL, "the bucket does not list its keys in order");
    if (listed->key.size() > wire::max_object_key_bytes || listed->etag.empty() ||
        listed->etag.size() > wire::max_etag_bytes || listed->length > INT64_MAX) {
      return fail(EINVAL, "the bucket lists an impossible object");
    }
    last = listed->key;
  }
  return {};
}

}  // namespace

Result<wire::ImportReplyT> run(Context& context, const wire::ImportRequestT& request) {
  SPATE_TRY(check_listing(request));
  Inode top = SPATE_TRY(context.inodes.load(request.directory));
  if (!is_link_top(top)) return fail(ENOLINK, "it is not the top of a link");
  SPATE_TRY(check_link_owner(context.inodes, *request.caller, top.id));
  return Importer(context, request, std::move(top)).run();
}

}  // namespace spate::meta
