#include "bucket/settings.h"

#include <cerrno>
#include <filesystem>
#include <map>
#include <ranges>

#include "base/files.h"
#include "base/text.h"

namespace spate::bucket {
namespace {

constexpr size_t max_settings_file_bytes = 16 * mib;
constexpr size_t max_secret_bytes = 16 * kib;

using Section = std::map<std::string, std::string, std::less<>>;

// Nested settings, such as those under "s3 =", count as the section's own.
Result<std::optional<Section>> read_section(const std::string& path,
                                            const std::vector<std::string>& names) {
  Result<std::string> text = read_small_file(path, max_settings_file_bytes);
  if (!text &&
      (text.error().code == ENOENT || text.error().code == ENOTDIR || text.error().code == EACCES))
    return std::nullopt;
  if (!text) return fail(text.error());
  if (text->starts_with("\xef\xbb\xbf")) text->erase(0, 3);
  std::optional<Section> section;
  bool is_inside = false;
  size_t number = 0;
  for (const auto part : std::views::split(*text, '\n')) {
    ++number;
    const std::string_view line = trim({part.begin(), part.end()});
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    if (line.starts_with('[') && line.contains(']')) {
      is_inside = std::ranges::count(names, trim(line.substr(1, line.find(']') - 1))) > 0;
      if (is_inside && !section) section.emplace();
    } else if (is_inside && section) {
      const size_t equals = line.find_first_of("=:");
      if (equals == std::string_view::npos)
        return fail(EINVAL, "{}:{}: expected [PROFILE] or NAME = VALUE", path, number);
      std::string name(trim(line.substr(0, equals)));
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      (*section)[name] = trim(line.substr(equals + 1));
    }
  }
  return section;
}

class Sources {
 public:
  explicit Sources(const std::function<const char*(const char*)>& environment)
      : environment_(environment) {}

  Result<> read_profile() {
    const std::string named = variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
    const std::string name = named.empty() ? "default" : named;
    const auto file = [&](const char* override, const char* usual) {
      const std::string path = variable({override});
      return path.empty() ? fmt::format("{}/.aws/{}", variable({"HOME"}), usual) : path;
    };
    auto credentials =
        SPATE_TRY(read_section(file("AWS_SHARED_CREDENTIALS_FILE", "credentials"), {name}));
    auto config =
        SPATE_TRY(read_section(file("AWS_CONFIG_FILE", "config"), {"profile " + name, name}));
    if (!credentials && !config && name != "default") {
      return fail(EINVAL, "neither AWS's credentials file nor its config file has the profile '{}'",
                  name);
    }
    if (credentials) profile_.merge(*credentials);
    // A token belongs with the key beside it.
    if (config && profile_.contains("aws_access_key_id")) config->erase("aws_session_token");
    if (config) profile_.merge(*config);
    return {};
  }

  std::string variable(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      const char* value = environment_(name);
      if (value != nullptr && !trim(value).empty()) return std::string(trim(value));
    }
    return {};
  }

  std::string find(const std::string& chosen, std::initializer_list<const char*> variables,
                   std::string_view setting) const {
    std::string value = chosen.empty() ? variable(variables) : chosen;
    const auto found = profile_.find(setting);
    return value.empty() && found != profile_.end() ? found->second : value;
  }

 private:
  const std::function<const char*(const char*)>& environment_;
  Section profile_;
};

bool is_made_of(std::string_view text, std::string_view marks) {
  return !text.empty() && text.size() <= 255 && std::ranges::all_of(text, [&](unsigned char c) {
    return (c < 0x80 && std::isalnum(c) != 0) || marks.contains(static_cast<char>(c));
  });
}

Result<std::string> checked_endpoint(std::string url) {
  while (url.ends_with('/')) url.pop_back();
  const bool is_http = url.starts_with("http://") || url.starts_with("https://");
  if (is_http && is_made_of(url.substr(url.find("://") + 3), ".-_:[]")) return url;
  return fail(EINVAL,
              "an endpoint is http://HOST[:PORT] or https://HOST[:PORT], with no user or path");
}

Result<wire::CredentialsT> find_credentials(const Choices& choices, const Sources& sources) {
  wire::CredentialsT found;
  if (choices.anonymous) return found;
  if (choices.instance_credentials) {
    const std::string service =
        sources.find("", {"AWS_EC2_METADATA_SERVICE_ENDPOINT"}, "ec2_metadata_service_endpoint");
    found.metadata_service =
        SPATE_TRY(checked_endpoint(service.empty() ? "http://169.254.169.254" : service));
    return found;
  }
  found.access_key = sources.variable({"AWS_ACCESS_KEY_ID"});
  found.secret_key = sources.variable({"AWS_SECRET_ACCESS_KEY"});
  found.session_token = sources.variable({"AWS_SESSION_TOKEN"});
  if (found.access_key.empty() && found.secret_key.empty()) {
    found.access_key = sources.find("", {}, "aws_access_key_id");
    found.secret_key = sources.find("", {}, "aws_secret_access_key");
    found.session_token = sources.find("", {}, "aws_session_token");
  }
  if (found.access_key.empty() || found.secret_key.empty()) {
    return fail(
        EINVAL,
        "no credentials for the bucket: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put "
        "them in ~/.aws/credentials; or give --anonymous or --instance-credentials");
  }
  const std::string sent = found.access_key + found.session_token;
  if (sent.size() > max_secret_bytes ||
      std::ranges::any_of(sent, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    return fail(EINVAL,
                "the access key or the session token is too long, or not one word of ASCII");
  }
  return found;
}

}  // namespace

Result<Settings> find_settings(const Choices& choices,
                               const std::function<const char*(const char*)>& environment) {
  constexpr std::string_view scheme = "s3://";
  Settings settings;
  wire::BucketT& bucket = settings.bucket;
  const std::string rest = choices.url.starts_with(scheme) ? choices.url.substr(scheme.size()) : "";
  bucket.name = rest.substr(0, rest.find('/'));
  bucket.prefix = rest.substr(std::min(bucket.name.size() + 1, rest.size()));
  if (!bucket.prefix.empty() && !bucket.prefix.ends_with('/')) bucket.prefix += '/';
  if (!is_made_of(bucket.name, ".-_") || bucket.name.starts_with('.') ||
      bucket.prefix.size() >= wire::max_object_key_bytes) {
    return fail(EINVAL, "a bucket is written s3://BUCKET or s3://BUCKET/PREFIX");
  }

  Sources sources(environment);
  SPATE_TRY(sources.read_profile());
  settings.credentials = SPATE_TRY(find_credentials(choices, sources));
  bucket.region = sources.find(choices.region, {"AWS_REGION", "AWS_DEFAULT_REGION"}, "region");
  if (bucket.region.empty()) bucket.region = "us-east-1";
  if (!is_made_of(bucket.region, "-_")) return fail(EINVAL, "'{}' is not a region", bucket.region);
  const std::string custom =
      sources.find(choices.endpoint, {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, "endpoint_url");
  if (custom.empty() && !sources.find("", {}, "services").empty()) {
    return fail(EINVAL, "the profile's 'services' are not read, so give --endpoint");
  }
  bucket.endpoint = SPATE_TRY(checked_endpoint(
      !custom.empty() ? custom
                      : fmt::format("https://s3.{}.amazonaws.com{}", bucket.region,
                                    bucket.region.starts_with("cn-") ? ".cn" : "")));
  // A dot in the name would not match the server's certificate.
  const std::string addressing = sources.find(choices.addressing, {}, "addressing_style");
  bucket.virtual_host = addressing == "virtual" ||
                        (addressing != "path" && custom.empty() && is_made_of(bucket.name, "-"));

  const std::string authorities = sources.find("", {"AWS_CA_BUNDLE"}, "ca_bundle");
  if (authorities.empty() || !bucket.endpoint.starts_with("https")) return settings;
  bucket.certificates = SPATE_TRY(read_small_file(authorities, max_settings_file_bytes));
  if (bucket.certificates.size() > wire::max_certificate_bytes) {
    bucket.certificates.clear();
    bucket.certificate_file = std::filesystem::absolute(authorities);
  }
  return settings;
}

}  // namespace spate::bucket
