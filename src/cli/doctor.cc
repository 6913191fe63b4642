// spate doctor: checks this host, and says how to mend what it finds.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <ranges>

#include "base/files.h"
#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/server_calls.h"
#include "cli/status.h"
#include "io/disk_engine.h"
#include "io/rdma/fabric.h"
#include "wire/storage.h"

namespace spate::cli {
namespace {

// Enough for a server of some thousands of clients.
constexpr rlim_t ample_open_files = 16'384;

struct DoctorFlags {
  ClusterFlags cluster{.deadline = status_deadline};
  bool json = false;
};

enum class Grade : uint8_t { ok, warning, failed };

struct Diagnosis {
  Grade grade;
  std::string finding;
  std::string fix;
};

using Diagnoses = std::vector<std::pair<std::string, Diagnosis>>;

bool is_on_path(std::string_view program) {
  const char* path = std::getenv("PATH");
  return std::ranges::any_of(
      std::views::split(std::string_view(path != nullptr ? path : ""), ':'),
      [&](const auto& folder) {
        return access(fmt::format("{}/{}", std::string_view(folder.begin(), folder.end()), program)
                          .c_str(),
                      X_OK) == 0;
      });
}

Diagnosis diagnose_fuse() {
  if (const Result<FileDescriptor> device = open_file("/dev/fuse", O_RDWR); !device) {
    return {Grade::failed, device.error().message,
            "to mount here, run 'modprobe fuse' and 'chmod 666 /dev/fuse', or give the container "
            "--device /dev/fuse --cap-add SYS_ADMIN"};
  }
  if (geteuid() != 0 && !is_on_path("fusermount3")) {
    return {Grade::failed, "only root can mount without fusermount3", "install the package fuse3"};
  }
  return {Grade::ok, "/dev/fuse can be opened"};
}

Diagnosis diagnose_io_uring() {
  io::EventLoop loop("spate-doctor");
  std::unique_ptr<io::DiskEngine> engine;
  const Result<> made = loop.run([&]() -> Result<> {
    engine = SPATE_TRY(io::make_uring_engine(loop));
    return {};
  });
  loop.stop();
  if (made) return {Grade::ok, "it works"};
  return {Grade::warning,
          made.error().message + "; a storage node would use threads, which is slower",
          "set the sysctl kernel.io_uring_disabled to 0, and allow it in the container's seccomp "
          "profile"};
}

Diagnosis diagnose_open_files() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::string finding = fmt::format("a process may have {}", limit.rlim_max);
  if (limit.rlim_max >= ample_open_files) return {Grade::ok, finding};
  return {Grade::warning, finding + ", which limits a server's clients",
          "raise nofile in /etc/security/limits.conf, or LimitNOFILE in the service"};
}

Diagnosis diagnose_rdma(const io::TransportOptions& options) {
  io::rdma::Fabric fabric(options);
  const auto devices = fabric.devices();
  if (devices) {
    return {Grade::ok, fmt::to_string(fmt::join(
                           **devices | std::views::transform(&io::rdma::Device::text), ", "))};
  }
  // Its errors end with their remedies.
  const std::string& message = devices.error().message;
  const size_t cause_end = message.find("; ");
  const std::string cause = message.substr(0, cause_end);
  const std::string fix =
      cause_end == std::string::npos ? "or choose --transport tcp" : message.substr(cause_end + 2);
  if (fabric.is_required()) return {Grade::failed, cause, fix};
  if (options.mode == io::TransportMode::tcp || !io::rdma::check_for_hardware())
    return {Grade::ok, "TCP is used, since " + cause};
  return {Grade::warning, "TCP is used, since " + cause, fix};
}

// Any answer will do, and so it asks about a disk that cannot exist. A token may not even ask.
void diagnose_nodes(ServerCalls& calls, const wire::StatusReplyT& status, Duration timeout,
                    Diagnoses& all) {
  std::vector<ServerCalls::Addressed<wire::VersionRequestT>> probes;
  for (const auto& node : status.nodes) {
    if (node->role == wire::Role::storage && node->state == wire::NodeState::up)
      probes.push_back({node->address, {}});
  }
  const auto replies = calls.call_all(probes, io::Lane::read, timeout);
  size_t reached = 0;
  for (size_t i = 0; i < probes.size(); ++i) {
    if (replies[i] || replies[i].error().code == EREMCHG || replies[i].error().code == EPERM) {
      ++reached;
      continue;
    }
    all.push_back({"storage",
                   {Grade::failed, replies[i].error().message,
                    fmt::format("let this host reach {}, or give that node another --advertise",
                                probes[i].address)}});
  }
  if (reached > 0 && reached == probes.size())
    all.push_back(
        {"storage", {Grade::ok, fmt::format("the {} nodes that are up answer", reached)}});
}

void diagnose_cluster(const ClusterFlags& flags, Diagnoses& all) {
  const auto add = [&](Diagnosis diagnosis) { all.emplace_back("cluster", std::move(diagnosis)); };
  const Result<client::Options> options = flags.options();
  if (!options) {
    const bool is_named = options.error().code != ENOENT;
    return add(
        {is_named ? Grade::failed : Grade::warning, "it was not tried", options.error().message});
  }
  Result<io::ClusterKey> key = client::load_key(*options);
  if (!key)
    return add({Grade::failed, key.error().message,
                "copy the meta server's key here, and name it by --key-file"});
  ServerCalls calls(*options, *std::move(key));
  const Result<wire::StatusReplyT> status =
      calls.call_meta(wire::StatusRequestT{}, io::Lane::control);
  if (!status) {
    const int code = status.error().code;
    const char* fix = "start the meta server, check --cluster, and open its port to this host";
    if (code == EKEYREJECTED) fix = "copy the meta server's key here, or ask for a token";
    if (code == EKEYEXPIRED || code == EKEYREVOKED) fix = "ask for a new token";
    return add({Grade::failed, status.error().message, fix});
  }
  add(status->healthy ? Diagnosis{Grade::ok, "it answers, and is healthy"}
                      : Diagnosis{Grade::warning, fmt::to_string(fmt::join(status->problems, "; ")),
                                  "see 'spate status'"});
  diagnose_nodes(calls, *status, options->deadline, all);
}

Result<> run_doctor(const DoctorFlags& flags) {
  const io::TransportOptions transport = SPATE_TRY(flags.cluster.transport.resolve());
  Diagnoses all{{"fuse", diagnose_fuse()},
                {"io_uring", diagnose_io_uring()},
                {"open_files", diagnose_open_files()},
                {"rdma", diagnose_rdma(transport)}};
  diagnose_cluster(flags.cluster, all);

  std::vector<JsonObject> objects;
  std::string text;
  for (const auto& [check, found] : all) {
    const std::string_view grade =
        std::array{"ok", "warning", "failed"}[std::to_underlying(found.grade)];
    objects.emplace_back()
        .set("check", check)
        .set("result", grade)
        .set("finding", found.finding)
        .set("fix", found.fix);
    text += fmt::format("{:<8} {:<11} {}\n", grade, check, printable(found.finding));
    if (!found.fix.empty()) text += fmt::format("{:<20} fix: {}\n", "", printable(found.fix));
  }
  SPATE_TRY(flags.json ? print_json(JsonObject().set("checks", objects)) : print(text));
  if (std::ranges::none_of(all,
                           [](const auto& each) { return each.second.grade == Grade::failed; }))
    return {};
  return fail(Error{EIO});
}

}  // namespace

void add_doctor(Program& program) {
  Command& command = program.add("doctor", "Check this host, and its reach to the cluster");
  auto& flags = command.make<DoctorFlags>();
  flags.cluster.declare(command);
  command.toggle("--json", flags.json, "Print JSON");
  command.on_run([&flags] { return run_doctor(flags); });
}

}  // namespace spate::cli
