// spate link: ties a directory to a bucket, and imports its listing.
#include "bucket/link.h"

#include <cstdlib>

#include "base/files.h"
#include "bucket/settings.h"
#include "cli/bucket_progress.h"
#include "cli/cluster_file.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/places.h"
#include "client/team.h"

namespace spate::cli {
namespace {

constexpr Duration probe_patience = 3s;

struct LinkFlags {
  ClusterFlags cluster;
  std::string path;
  bucket::Choices choices;
  bool refresh = false;
  bool json = false;
};

// Tries them from here, so that a mistake changes nothing.
Result<bucket::Settings> find_working_settings(bucket::Choices choices) {
  for (bool may_move = true;; may_move = false) {
    const Result<bucket::Settings> settings = bucket::find_settings(choices, std::getenv);
    if (!settings)
      return fail(settings.error().code == EINVAL ? misuse : EIO, "{}", settings.error().message);
    const auto sign_here = [&](const wire::SignRequestT& request) {
      return bucket::sign(request, settings->bucket, settings->credentials,
                          std::chrono::system_clock::now());
    };
    const Result<std::string> region = bucket::S3(sign_here, probe_patience).probe();
    // Only the meta servers have those credentials, so this request went unsigned.
    if (!region && region.error().code == EACCES && choices.instance_credentials) return settings;
    choices.region = SPATE_TRY(region);
    if (choices.region.empty()) return settings;
    if (!may_move)
      return fail(EIO, "the bucket is said to be in {}; check the endpoint", choices.region);
  }
}

void warn_of_pitfalls(const bucket::Settings& settings) {
  if (!settings.credentials.session_token.empty()) {
    report(
        "these credentials will expire; before then, give new ones by linking the directory again");
  }
  if (!settings.bucket.certificate_file.empty()) {
    report(fmt::format("{} is too large to store, so every storage node needs it there too",
                       settings.bucket.certificate_file));
  }
}

Result<> check_link_usage(const LinkFlags& flags) {
  const bucket::Choices& choices = flags.choices;
  if (choices.anonymous && choices.instance_credentials) {
    return fail(misuse, "--anonymous and --instance-credentials exclude each other");
  }
  const bool has_settings = choices.anonymous || choices.instance_credentials ||
                            !(choices.endpoint + choices.region + choices.addressing).empty();
  if (choices.url.empty() && (!flags.refresh || has_settings)) {
    return fail(misuse, "name the bucket, as in s3://BUCKET/PREFIX");
  }
  return {};
}

Result<> print_imported(const LinkFlags& flags, const bucket::Imported& total) {
  if (flags.json) {
    return print_json(JsonObject()
                          .set("objects", total.objects)
                          .set("added", total.added)
                          .set("replaced", total.replaced)
                          .set("removed", total.removed)
                          .set("skipped", total.skipped));
  }
  return print(fmt::format("{} objects: {} added, {} replaced, {} removed, {} skipped\n",
                           total.objects, total.added, total.replaced, total.removed,
                           total.skipped));
}

Result<> run_link(const LinkFlags& flags) {
  SPATE_TRY(check_link_usage(flags));
  const uint32_t umask = read_umask();
  DirectPlace place = SPATE_TRY(find_direct_place(flags.cluster, flags.path, /*to_change=*/true));
  place.options.lease = client::Team::lease;
  const auto client = SPATE_TRY(client::Client::connect(place.options));
  BucketProgress progress;
  const bucket::Job job{*client, client::this_process(), progress};

  wire::BucketRequestT request;
  if (!flags.choices.url.empty()) {
    bucket::Settings settings = SPATE_TRY(find_working_settings(flags.choices));
    warn_of_pitfalls(settings);
    request.action = wire::BucketAction::attach;
    request.bucket = std::make_unique<wire::BucketT>(std::move(settings.bucket));
    request.credentials = std::make_unique<wire::CredentialsT>(std::move(settings.credentials));
    const auto made =
        about(flags.path, client->make_directory(job.caller, {.path = place.path}, 0777 & ~umask));
    if (!made && made.error().code != EEXIST) return fail(made.error());
  }
  const InodeId top =
      SPATE_TRY(about(flags.path, client->stat(job.caller, {.path = place.path}, true))).id;
  request.directory = top;
  if (SPATE_TRY(about(flags.path, bucket::ask_about_link(job, std::move(request)))).link != top) {
    return fail(EINVAL, "{} lies within a linked directory; name that one", flags.path);
  }
  const Result<bucket::Imported> total = bucket::import_listing(job, top, flags.refresh, umask);
  SPATE_TRY(progress.finish());
  return total ? print_imported(flags, *total) : fail_about(flags.path, total.error());
}

}  // namespace

void add_link(Program& program) {
  Command& command =
      program.add("link", "Show a bucket's objects as files, loaded when they are read");
  auto& flags = command.make<LinkFlags>();
  command.argument("DIR", flags.path, "The directory, which is made if need be").require();
  command.argument("BUCKET", flags.choices.url, "s3://BUCKET/PREFIX; not needed with --refresh");
  command.toggle("--refresh", flags.refresh,
                 "Also replace and remove files whose objects have changed or gone");
  command.option("--endpoint", as_text(flags.choices.endpoint, "URL"),
                 "(default: $AWS_ENDPOINT_URL, else AWS's)");
  command.option("--region", as_text(flags.choices.region, "NAME"),
                 "(default: $AWS_REGION, else the bucket's)");
  command.option("--addressing", as_choice(flags.choices.addressing, {"path", "virtual"}),
                 "Where URLs name the bucket (default: virtual at AWS, and path elsewhere)");
  command.toggle("--anonymous", flags.choices.anonymous, "Use no credentials");
  command.toggle("--instance-credentials", flags.choices.instance_credentials,
                 "Use the role of the meta servers' machines, from the instance metadata service");
  command.toggle("--json", flags.json, "Print JSON");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_link(flags); });
}

}  // namespace spate::cli
