#include "bucket/exporter.h"

#include <cerrno>
#include <latch>

#include "base/wait.h"
#include "client/backing.h"

namespace spate::bucket {
namespace {

constexpr uint64_t min_part_bytes = 16 * mib;
constexpr uint64_t max_upload_parts = 10'000;
constexpr uint64_t max_part_bytes = 5 * gib;
// An upload whose reply was lost looks like another writer's, until the object is looked at.
constexpr int max_export_attempts = 3;

}  // namespace

Result<Exporter::Outcome> Exporter::export_file(InodeId file, const std::string& key) {
  for (int attempts = 1;; ++attempts) {
    Result<Outcome> outcome = attempt(file, key);
    const int code = outcome ? 0 : outcome.error().code;
    if (code == ERANGE) return Outcome::is_changing;
    if (code != ESTALE && code != ENOENT) return outcome;
    const Result<wire::InodeT> still = job_.client.stat(job_.caller, {file}, false);
    if (still ? still->links == 0 : still.error().code == ESTALE) return Outcome::is_changing;
    if (attempts == max_export_attempts) return outcome;
  }
}

Result<wire::ObjectReplyT> Exporter::begin(InodeId id, const std::string& key,
                                           const std::string& replaces) const {
  while (true) {
    wire::ObjectReplyT begun =
        SPATE_TRY(ask_about_object(job_, {.inode = id,
                                          .action = wire::ObjectAction::begin_export,
                                          .link = link_,
                                          .key = key,
                                          .etag = replaces}));
    if (begun.dependent == InodeId::none) return begun;
    const auto moved = job_.client.open({}, {begun.dependent}, {.read = true});
    const Result<> recalled = moved ? client::recall(**moved) : fail(moved.error());
    if (!recalled) {
      return fail_about(
          "its object has the only copy of a file that was moved away, which cannot be recalled",
          recalled.error());
    }
  }
}

Result<Target> Exporter::aim(const std::string& key, const wire::KeyRecordT& known) const {
  const ClusterId cluster = job_.client.routing()->message().cluster;
  Target target{
      .key = key,
      .mark = sha256_hex(fmt::format("{}/{}/{}/{}", raw(cluster), raw(link_), known.etag, key))
                  .substr(0, 32)};
  const std::optional<ObjectInfo> present = SPATE_TRY(s3_.head(key));
  if (!present) return target;
  // With our mark, it is from an export that was cut off before it could be recorded.
  if (present->etag != known.etag && present->mark != target.mark) {
    return fail(EEXIST,
                "someone else has made or changed its object; rename or remove one of the two");
  }
  target.replaces = present->etag;
  return target;
}

// ERANGE if the file has shrunk.
Result<Buffer> Exporter::read(client::File& file, uint64_t offset, uint64_t size) {
  if (job_.stop != nullptr && *job_.stop) return fail(ECANCELED, "it was stopped");
  Buffer bytes = memory_.take(size);
  const Buffer into = Buffer::borrow(bytes.data(), size);
  if (SPATE_TRY(wait_for<size_t>([&](auto done) { file.read(offset, into, std::move(done)); })) !=
      size) {
    return fail(ERANGE, "it has been cut short");
  }
  return bytes;
}

Result<std::vector<std::string>> Exporter::upload_parts(client::File& file, uint64_t length,
                                                        const std::string& key,
                                                        const std::string& upload) {
  const uint64_t part_bytes =
      std::max(min_part_bytes, round_up(length / max_upload_parts + 1, mib));
  std::vector<Result<std::string>> outcomes(round_up(length, part_bytes) / part_bytes);
  std::atomic<bool> has_failed = false;
  const auto pending = std::make_shared<std::latch>(outcomes.size());
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const auto put = [&, i]() -> Result<std::string> {
      const Buffer bytes =
          SPATE_TRY(read(file, i * part_bytes, std::min(part_bytes, length - i * part_bytes)));
      std::string etag = SPATE_TRY(s3_.put_part(key, upload, i + 1, bytes.view()));
      job_.observer.on_bytes(bytes.size());
      return etag;
    };
    part_threads_.post([&, i, put, pending] {
      if (!has_failed) outcomes[i] = put();
      if (!outcomes[i]) has_failed = true;
      pending->count_down();
    });
  }
  pending->wait();
  std::vector<std::string> etags(outcomes.size());
  for (size_t i = 0; i < etags.size(); ++i) etags[i] = SPATE_TRY(outcomes[i]);
  return etags;
}

Result<std::string> Exporter::upload(client::File& file, uint64_t length, const Target& target) {
  if (length <= min_part_bytes) {
    std::string etag = SPATE_TRY(s3_.put(target, SPATE_TRY(read(file, 0, length)).view()));
    job_.observer.on_bytes(length);
    return etag;
  }
  if (length > max_upload_parts * (max_part_bytes - mib))
    return fail(EFBIG, "it is too long for an object");
  const std::string id = SPATE_TRY(s3_.begin_upload(target));
  Result<std::string> etag = [&]() -> Result<std::string> {
    SPATE_TRY(ask_about_object(job_, {.inode = file.id(),
                                      .action = wire::ObjectAction::note_upload,
                                      .link = link_,
                                      .key = target.key,
                                      .upload = id}));
    return s3_.end_upload(target, id, SPATE_TRY(upload_parts(file, length, target.key, id)));
  }();
  if (!etag) std::ignore = s3_.abort_upload(target.key, id);  // Or else the next export does.
  return etag;
}

Result<Exporter::Outcome> Exporter::attempt(InodeId id, const std::string& key) {
  const wire::ObjectReplyT begun = SPATE_TRY(begin(id, key, ""));
  if (begun.is_exported) return Outcome::was_exported;
  if (!begun.known) return fail(EIO, "a meta server's answer is incomplete");
  // A policy may forbid this, and then the bucket's own rules have to.
  if (!begun.known->upload.empty()) std::ignore = s3_.abort_upload(key, begun.known->upload);
  const Target target = SPATE_TRY(aim(key, *begun.known));
  if (!target.replaces.empty()) SPATE_TRY(begin(id, key, target.replaces));

  const auto file = SPATE_TRY(job_.client.open(job_.caller, {id}, {.read = true}));
  const wire::InodeT before = file->inode();
  const std::string etag = SPATE_TRY(upload(*file, before.length, target));
  const std::optional<ObjectInfo> stored = SPATE_TRY(s3_.head(key));
  if (!stored || etag.empty() || stored->etag != etag || stored->length != before.length) {
    return fail(ESTALE, "the bucket does not show the object that was just uploaded");
  }
  const wire::ObjectReplyT ended =
      SPATE_TRY(ask_about_object(job_, {.inode = id,
                                        .action = wire::ObjectAction::end_export,
                                        .link = link_,
                                        .key = key,
                                        .etag = etag,
                                        .data_version = before.data_version}));
  return ended.is_exported ? Outcome::exported : Outcome::is_changing;
}

}  // namespace spate::bucket
