#include "cli/mount_helper.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "cli/mount_point.h"
#include "cli/mounted_paths.h"
#include "cli/output.h"
#include "io/address.h"

namespace spate::cli {
namespace {

constexpr auto options_for_kernel = std::to_array<std::string_view>(
    {"suid", "nosuid", "dev", "nodev", "exec", "noexec", "sync", "async", "dirsync"});

// These speak to mount(8) or systemd, or of access times, which reads never change.
constexpr auto options_without_effect = std::to_array<std::string_view>(
    {"defaults",   "auto",     "noauto",      "nofail",        "_netdev",   "comment",
     "user",       "nouser",   "users",       "owner",         "group",     "silent",
     "loud",       "atime",    "noatime",     "diratime",      "relatime",  "norelatime",
     "nodiratime", "lazytime", "strictatime", "nostrictatime", "nolazytime"});

template <size_t count>
bool is_among(const std::array<std::string_view, count>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

// As in a TOML file, an option is a flag's long name, with either dashes or underscores.
Result<> add_mount_flag(HelperCall& call, Command& mount, std::string_view option, bool sloppy) {
  const std::string_view name = option.substr(0, option.find('='));
  const std::string_view assignment = option.substr(name.size());
  std::string long_name = fmt::format("--{}", name);
  std::ranges::replace(long_name, '_', '-');
  if (long_name == "--cluster") {
    return fail(misuse, "the mount option 'cluster' is not needed: the source names the cluster");
  }
  const auto flag = std::ranges::find(mount.flags(), long_name, &Flag::long_name);
  const bool is_listed = flag != mount.flags().end() && !flag->hidden;
  if (!is_listed && long_name != "--config") {
    if (sloppy) return {};
    return fail(misuse, "'{}' is not a mount option; see 'spate mount --help'", name);
  }
  const bool is_toggle = is_listed && flag->kind == Flag::Kind::toggle;
  if (is_toggle ? !assignment.empty() : assignment.size() < 2) {
    return fail(misuse, "the mount option '{}' {} value", name, is_toggle ? "takes no" : "needs a");
  }
  if (long_name == "--read-only") {
    call.read_only = true;
  } else {
    call.flags.push_back(long_name.append(assignment));
  }
  return {};
}

Result<> add_mount_option(HelperCall& call, Command& mount, std::string_view option, bool sloppy) {
  const std::string_view name = option.substr(0, option.find('='));
  if (option.empty() || is_among(options_without_effect, name) || name.starts_with("x-") ||
      name.starts_with("X-")) {
    return {};
  }
  if (option == "remount") return fail(misuse, "a mount's options cannot change; unmount it first");
  if (option == "ro" || option == "rw") {
    call.read_only = option == "ro";
  } else if (is_among(options_for_kernel, option)) {
    call.kernel_options.emplace_back(option);
  } else {
    return add_mount_flag(call, mount, option, sloppy);
  }
  return {};
}

// Fails if the folder has another mount of ours, which the new one would hide.
Result<bool> is_mounted_already(const HelperCall& call) {
  const std::string point = SPATE_TRY(real_path(call.mount_point));
  const std::optional<VisibleMount> mounted = mount_at(point);
  if (!mounted || is_stale_mount(point)) return false;
  const std::vector<std::string> addresses = SPATE_TRY(io::parse_address_list(call.source));
  if (mounted->cluster == fmt::to_string(fmt::join(addresses, ",")) &&
      mounted->read_only == call.read_only) {
    return true;
  }
  return fail(EBUSY, "{} is already a {} mount of the cluster at {}", point,
              mounted->read_only ? "read-only" : "writable", mounted->cluster);
}

std::vector<std::string> mount_command(const HelperCall& call) {
  std::vector<std::string> words{"mount", "--detach", "--cluster=" + call.source};
  words.insert(words.end(), call.flags.begin(), call.flags.end());
  if (call.read_only) words.emplace_back("--read-only");
  // In fstab these two hold unless they are denied, so mount(8) does not pass them on. FUSE takes
  // the opposite for granted.
  std::vector<std::string> kernel_options;
  if (geteuid() == 0) kernel_options = {"suid", "dev"};
  kernel_options.insert(kernel_options.end(), call.kernel_options.begin(),
                        call.kernel_options.end());
  for (const std::string& option : kernel_options) words.push_back("--kernel-option=" + option);
  words.insert(words.end(), {"--", call.mount_point});
  return words;
}

}  // namespace

bool is_helper_call(Program& program, std::string_view invoked_as,
                    const std::vector<std::string>& words) {
  if (invoked_as.substr(invoked_as.rfind('/') + 1) == "mount.spate") return true;
  return words.size() == 4 && words[2] == "-o" && !words[0].starts_with('-') &&
         program.find(words[0]) == nullptr;
}

Result<HelperCall> parse_helper_call(Command& mount, const std::vector<std::string>& words) {
  constexpr std::string_view usage =
      "usage: mount.spate HOST:PORT[,...] MOUNT [-sfnv] [-o OPTIONS]";
  HelperCall call;
  std::vector<std::string> arguments;
  std::string options;
  bool sloppy = false;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-')) {
      arguments.push_back(*word);
    } else if (*word == "-o") {
      if (++word == words.end()) return fail(misuse, "-o needs options; {}", usage);
      options += *word + ",";
    } else if (word->find_first_not_of("sfnv", 1) == std::string::npos) {
      sloppy |= word->contains('s');
      call.fake |= word->contains('f');
      call.verbose |= word->contains('v');
    } else {
      return fail(misuse, "'{}' is not supported; {}", *word, usage);
    }
  }
  if (arguments.size() != 2) return fail(misuse, "{}", usage);
  call.source = arguments[0];
  call.mount_point = arguments[1];
  if (const auto addresses = io::parse_address_list(call.source); !addresses) {
    return fail(misuse, "the source of a mount: {}", addresses.error().message);
  }
  for (std::string_view rest = options; !rest.empty(); rest.remove_prefix(rest.find(',') + 1)) {
    SPATE_TRY(add_mount_option(call, mount, rest.substr(0, rest.find(',')), sloppy));
  }
  return call;
}

Result<> run_mount_helper(Program& program, const std::vector<std::string>& words) {
  Command& mount = *program.find("mount");
  const HelperCall call = SPATE_TRY(parse_helper_call(mount, words));
  const std::vector<std::string> command = mount_command(call);
  if (call.verbose) SPATE_TRY(print(fmt::format("spate {}\n", fmt::join(command, " "))));
  // The flags' values are checked even if there is nothing to do.
  if (call.fake || SPATE_TRY(is_mounted_already(call))) mount.on_run([] { return Result<>(); });
  return program.run(command);
}

}  // namespace spate::cli
