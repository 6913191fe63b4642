// spate tier: exports and releases now, or sets or shows the policy by which the cluster does.
#include "bucket/tier.h"

#include "base/text.h"
#include "cli/bucket_progress.h"
#include "cli/cluster_file.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/places.h"
#include "client/team.h"

namespace spate::cli {
namespace {

struct TierFlags {
  ClusterFlags cluster;
  std::string path;
  bool release = false;
  Duration older_than{};
  uint32_t above_percent = 0;
  Duration every{};
  bool stop = false;
  bool status = false;
  bool json = false;
};

int64_t whole_seconds(Duration duration) {
  return std::chrono::ceil<std::chrono::seconds>(duration).count();
}

Result<wire::TierRulesT> rules_of(const TierFlags& flags) {
  wire::TierRulesT rules;
  if (flags.release || flags.older_than > 0s) rules.older_than_s = whole_seconds(flags.older_than);
  if (flags.above_percent > 0) rules.above_percent = flags.above_percent;
  if (flags.release && (flags.older_than > 0s || rules.above_percent)) {
    return fail(misuse, "--release releases all that it can, so it takes no age or threshold");
  }
  if (int{flags.stop} + int{flags.status} + int{flags.every > 0s || rules != wire::TierRulesT{}} >
      1) {
    return fail(misuse, "--status and --stop each stand alone");
  }
  return rules;
}

JsonObject tally_json(const bucket::Tally& tally) {
  JsonObject object;
  object.set("files", tally.files.load()).set("bytes", tally.bytes.load());
  return object;
}

JsonObject link_json(const wire::LinkRecordT& link) {
  JsonObject object;
  object.set("bucket", fmt::format("s3://{}/{}", link.bucket->name, link.bucket->prefix));
  object.set("endpoint", link.bucket->endpoint);
  if (!link.policy) return object;
  const wire::TierRulesT& rules = *link.policy->rules;
  JsonObject policy;
  policy.set("every_s", link.policy->every_s);
  if (rules.older_than_s) policy.set("older_than_s", *rules.older_than_s);
  if (rules.above_percent) policy.set("above_percent", *rules.above_percent);
  if (link.last_run_s != 0)
    policy.set("last_run_s", link.last_run_s).set("last_outcome", link.last_outcome);
  object.set("policy", policy);
  return object;
}

std::string link_text(const wire::LinkRecordT& link) {
  const wire::BucketT& bucket = *link.bucket;
  std::string text = displayed(
      fmt::format("bucket      s3://{}/{} at {}", bucket.name, bucket.prefix, bucket.endpoint));
  if (!link.policy) return text + "\npolicy      none\n";
  const wire::TierRulesT& rules = *link.policy->rules;
  text += fmt::format("\npolicy      export every {} s", link.policy->every_s);
  if (rules.older_than_s) text += fmt::format("; release after {} s", *rules.older_than_s);
  if (rules.above_percent) text += fmt::format("; release above {}% full", *rules.above_percent);
  if (link.last_run_s == 0) return text + '\n';
  return text + fmt::format("\nlast run    {} s ago: {}\n",
                            unix_seconds(std::chrono::system_clock::now()) - link.last_run_s,
                            displayed(link.last_outcome));
}

Result<> show_tier(const TierFlags& flags, const bucket::Job& job, BucketProgress& progress,
                   const wire::InodeT& directory) {
  const wire::BucketReplyT link = SPATE_TRY(bucket::show_link(job, directory.id));
  bucket::Holdings total;
  SPATE_TRY(bucket::survey(job, directory, flags.path, total));
  SPATE_TRY(progress.finish());
  if (flags.json) {
    return print_json(link_json(*link.record)
                          .set("unexported", tally_json(total.unexported))
                          .set("in_bucket", tally_json(total.in_bucket))
                          .set("loaded_bytes", total.loaded_bytes.load()));
  }
  return print(
      fmt::format("{}unexported  {} files ({})\nin bucket   {} files ({}), of which {} is on the "
                  "storage nodes\n",
                  link_text(*link.record), total.unexported.files.load(),
                  format_size(total.unexported.bytes), total.in_bucket.files.load(),
                  format_size(total.in_bucket.bytes), format_size(total.loaded_bytes)));
}

Result<> set_tier_policy(const TierFlags& flags, const bucket::Job& job, InodeId directory,
                         const wire::TierRulesT& rules) {
  wire::BucketRequestT request;
  request.directory = directory;
  request.action = wire::BucketAction::set_policy;
  if (!flags.stop) {
    request.policy = std::make_unique<wire::TierPolicyT>();
    request.policy->caller = std::make_unique<wire::CallerT>();
    request.policy->rules = std::make_unique<wire::TierRulesT>(rules);
    request.policy->every_s = whole_seconds(flags.every);
  }
  const wire::BucketReplyT link = SPATE_TRY(bucket::ask_about_link(job, std::move(request)));
  return flags.json ? print_json(link_json(*link.record)) : print(link_text(*link.record));
}

Result<> tier_now(const TierFlags& flags, const bucket::Job& job, BucketProgress& progress,
                  const wire::InodeT& directory, const wire::TierRulesT& rules) {
  bucket::Tiered total;
  SPATE_TRY(bucket::tier(job, directory, flags.path, rules, flags.cluster.deadline, total));
  Result<> outcome = progress.finish();
  SPATE_TRY(flags.json ? print_json(JsonObject()
                                        .set("exported", tally_json(total.exported))
                                        .set("released", tally_json(total.released))
                                        .set("busy_files", total.busy.files.load())
                                        .set("failures", progress.failures()))
                       : print(total.describe() + '\n'));
  return outcome;
}

Result<> run_tier(const TierFlags& flags) {
  const wire::TierRulesT rules = SPATE_TRY(rules_of(flags));
  DirectPlace place =
      SPATE_TRY(find_direct_place(flags.cluster, flags.path, /*to_change=*/!flags.status));
  place.options.lease = client::Team::lease;
  const auto client = SPATE_TRY(client::Client::connect(place.options));
  BucketProgress progress;
  const bucket::Job job{*client, client::this_process(), progress};
  const wire::InodeT directory =
      SPATE_TRY(about(flags.path, client->stat(job.caller, {.path = place.path}, true)));

  Result<> outcome;
  if (flags.status) {
    outcome = show_tier(flags, job, progress, directory);
  } else if (flags.stop || flags.every > 0s) {
    outcome = set_tier_policy(flags, job, directory.id, rules);
  } else {
    outcome = tier_now(flags, job, progress, directory, rules);
  }
  return outcome || outcome.error().message.empty() ? outcome
                                                    : fail_about(flags.path, outcome.error());
}

}  // namespace

void add_tier(Program& program) {
  Command& command =
      program.add("tier", "Export a linked directory's files to its bucket, and free their space");
  auto& flags = command.make<TierFlags>();
  command.argument("DIR", flags.path, "A linked directory, or one within it").require();
  command.toggle("--release", flags.release, "Free the space of every file that the bucket has");
  command.option("--release-older-than", as_duration(flags.older_than),
                 "Free that of those which have not been changed, loaded or warmed for this long");
  command.option("--release-above", as_number(flags.above_percent, 1, 99),
                 "Free that of the oldest, until the cluster is this many percent full");
  command.option("--every", as_duration(flags.every, 1s),
                 "Have the cluster do so from now on, at this interval");
  command.toggle("--stop", flags.stop, "End that policy");
  command.toggle("--status", flags.status,
                 "Only show the link, its policy, and where the files' bytes are");
  command.toggle("--json", flags.json, "Print JSON");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_tier(flags); });
}

}  // namespace spate::cli
