#include "cli/herd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/files.h"
#include "base/thread_pool.h"
#include "cli/output.h"
#include "client/context.h"

namespace spate::cli {
namespace {

constexpr unsigned max_clients_per_process = 250;
constexpr unsigned descriptors_per_client = 64;
constexpr unsigned connecting_threads = 4;
constexpr Duration herd_report_interval = 5s;

// What one client has done so far, in memory that the processes share.
struct Tally {
  std::atomic<bool> connected;
  std::atomic<uint64_t> files;
  TimePoint first_file;
  TimePoint finished;
  uint64_t requests;
  bool completed;
  std::array<char, 256> failure;

  void note(const Error& error) {
    if (failure[0] == '\0') error.message.copy(failure.data(), failure.size() - 1);
  }
};

// Opens once every process has let go of it, by dying if need be.
class Gate {
 public:
  static Result<Gate> make() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return fail_system(errno, "cannot make a pipe");
    Gate gate;
    gate.watched_ = FileDescriptor(ends[0]);
    gate.held_ = FileDescriptor(ends[1]);
    return gate;
  }

  void let_go() { held_ = {}; }

  bool opens_within(Duration timeout) const {
    pollfd watch{.fd = watched_.get(), .events = POLLIN};
    return poll(&watch, 1, static_cast<int>(timeout / 1ms)) > 0;
  }

  void wait() const {
    while (!opens_within(1h)) {
    }
  }

 private:
  FileDescriptor watched_;
  FileDescriptor held_;
};

struct Gates {
  Gate connected;  // Held by the clients' processes, as is `finished`.
  Gate released;   // Held by the parent, as is `dismissed`.
  Gate finished;
  Gate dismissed;
};

void read_files(const Herd& herd, client::Client& client, Tally& tally) {
  Random random(unique_id());
  while (tally.files < herd.reads) {
    const Result<> read = herd.dataset.read(client, random.below(herd.dataset.files()));
    if (!read) return tally.note(read.error());
    tally.finished = std::chrono::steady_clock::now();
    if (tally.files++ == 0) tally.first_file = tally.finished;
  }
  tally.requests = client.context().session.requests();
}

void run_clients(const Herd& herd, std::span<Tally> tallies, Gates& gates) {
  gates.released.let_go();
  gates.dismissed.let_go();
  std::vector<std::unique_ptr<client::Client>> clients(tallies.size());
  const auto for_each_client = [&](auto work) {
    std::ignore = for_each_number(clients.size(), connecting_threads, [&](unsigned, uint64_t i) {
      if (const Result<> done = work(clients[i], tallies[i]); !done) tallies[i].note(done.error());
      return Result<>();
    });
  };
  for_each_client([&](auto& client, Tally& tally) -> Result<> {
    client = SPATE_TRY(client::Client::connect(herd.options));
    tally.connected = true;
    return {};
  });

  std::vector<std::thread> readers;
  for (size_t i = 0; i < clients.size() && herd.reads > 0; ++i) {
    if (!clients[i]) continue;
    readers.push_back(start_thread("reader", [&, i] {
      gates.released.wait();
      read_files(herd, *clients[i], tallies[i]);
    }));
  }
  gates.connected.let_go();
  for (std::thread& reader : readers) reader.join();
  gates.finished.let_go();

  gates.dismissed.wait();
  for_each_client([&](auto& client, Tally& tally) -> Result<> {
    if (!client) return {};
    // Shows that it is still served.
    SPATE_TRY(client->stat(client::this_process(), {}, false));
    client.reset();
    tally.completed = true;
    return {};
  });
}

// Kills and reaps them, unless they have been waited for.
class HerdProcesses {
 public:
  HerdProcesses() = default;
  HerdProcesses(const HerdProcesses&) = delete;
  HerdProcesses& operator=(const HerdProcesses&) = delete;
  ~HerdProcesses() {
    for (const pid_t child : children_) kill(child, SIGKILL);
    wait();
  }

  Result<> start(const std::function<void()>& body) {
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) return fail_system(errno, "cannot start a process for the herd");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() == parent) body();
      _exit(0);
    }
    children_.push_back(child);
    return {};
  }

  void wait() {
    for (const pid_t child : std::exchange(children_, {})) {
      while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
      }
    }
  }

 private:
  std::vector<pid_t> children_;
};

unsigned clients_per_process() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / descriptors_per_client, 1, max_clients_per_process);
}

void wait_with_progress(const Gate& gate, std::span<const Tally> tallies) {
  while (!gate.opens_within(herd_report_interval)) {
    uint64_t connected = 0;
    uint64_t files = 0;
    for (const Tally& tally : tallies) {
      connected += tally.connected ? 1 : 0;
      files += tally.files;
    }
    report(fmt::format("{} clients are connected, and have read {} files", connected, files));
  }
}

void add_up_tallies(std::span<const Tally> tallies, TimePoint release, HerdOutcome& outcome) {
  for (const Tally& tally : tallies) {
    outcome.files += tally.files;
    outcome.requests += tally.requests;
    outcome.most_requests = std::max(outcome.most_requests, tally.requests);
    if (tally.files > 0) {
      outcome.first_files.add(tally.first_file - release);
      outcome.reading = std::max<Duration>(outcome.reading, tally.finished - release);
    }
    const bool explained = tally.failure[0] != '\0';
    if ((explained || !tally.completed) && outcome.failed_clients++ == 0) {
      outcome.first_failure = explained
                                  ? tally.failure.data()
                                  : "its process died; check the limits on threads and memory";
    }
  }
}

}  // namespace

Result<HerdOutcome> run_herd(const Herd& herd) {
  const size_t bytes = herd.clients * sizeof(Tally);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return fail_system(errno, "cannot map memory for the herd");
  const std::shared_ptr<void> mapping(memory, [bytes](void* start) { munmap(start, bytes); });
  const std::span tallies(static_cast<Tally*>(memory), herd.clients);
  std::ranges::uninitialized_value_construct(tallies);
  Gates gates{SPATE_TRY(Gate::make()), SPATE_TRY(Gate::make()), SPATE_TRY(Gate::make()),
              SPATE_TRY(Gate::make())};

  const TimePoint start = std::chrono::steady_clock::now();
  HerdProcesses processes;
  const size_t share = clients_per_process();
  for (size_t first = 0; first < tallies.size(); first += share) {
    SPATE_TRY(processes.start([&] {
      run_clients(herd, tallies.subspan(first, std::min(share, tallies.size() - first)), gates);
    }));
  }
  gates.connected.let_go();
  gates.finished.let_go();
  wait_with_progress(gates.connected, tallies);

  const TimePoint release = std::chrono::steady_clock::now();
  gates.released.let_go();
  wait_with_progress(gates.finished, tallies);
  if (herd.hold > 0s) report(fmt::format("holding them for {:g} s", to_seconds(herd.hold)));
  std::this_thread::sleep_for(herd.hold);
  gates.dismissed.let_go();
  processes.wait();

  HerdOutcome outcome{.connecting = release - start};
  add_up_tallies(tallies, release, outcome);
  return outcome;
}

}  // namespace spate::cli
