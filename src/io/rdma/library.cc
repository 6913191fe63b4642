#include "io/rdma/library.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <list>
#include <new>
#include <vector>

#include "base/fork.h"
#include "base/log.h"

namespace spate::io::rdma {
namespace {

constexpr uint32_t api_version = FI_VERSION(1, 11);

std::atomic<pid_t> loader = 0;

// For a setting that is read once, while the library starts. One that the user has made stands.
// setenv() could free the environment under another thread's getenv(), so a copy takes its place.
class TemporaryVariable {
 public:
  // Both are literals.
  TemporaryVariable(const char* name, const char* assignment) : name_(name) {
    if (std::getenv(name) != nullptr) return;
    // Never freed, since a reader may be in one at any time.
    static auto* const copies = new std::list<std::vector<char*>>;
    std::vector<char*>& copy = copies->emplace_back();
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
      copy.push_back(*entry);
    copy.insert(copy.end(), {const_cast<char*>(assignment), nullptr});
    environ = copy.data();
    is_set_ = true;
  }
  TemporaryVariable(const TemporaryVariable&) = delete;
  TemporaryVariable& operator=(const TemporaryVariable&) = delete;
  ~TemporaryVariable() {
    if (is_set_) unsetenv(name_);
  }

 private:
  const char* name_;
  bool is_set_ = false;
};

}  // namespace

Result<const Library*> Library::load() {
  if (is_inherited()) {
    return fail(ECHILD,
                "this process was forked from one that uses RDMA, and cannot share its devices; "
                "start workers with 'spawn' or 'forkserver', or before the first read or write");
  }
  const ForkGuard guard;
  static Library library;
  static const auto* const started = new Result<>(library.start());  // Threads may outlive main().
  SPATE_TRY(*started);
  return &library;
}

bool Library::is_inherited() { return loader != 0 && loader != getpid(); }

Result<> Library::start() {
  // The cache would open all that is registered to every peer, and keep a closed key working.
  const TemporaryVariable no_cache("FI_MR_CACHE_MAX_COUNT", "FI_MR_CACHE_MAX_COUNT=0");
  // Or else a library that it links takes over SIGINT, SIGTERM and the signals of a crash.
  const TemporaryVariable no_handlers("IPATH_NO_BACKTRACE", "IPATH_NO_BACKTRACE=1");

  const char* named = std::getenv("SPATE_FABRIC_LIBRARY");
  const std::string path = named != nullptr && *named != '\0' ? named : "libfabric.so.1";
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return fail(ELIBACC,
                "cannot load libfabric ({}); install libfabric1, or name the library in "
                "SPATE_FABRIC_LIBRARY",
                dlerror());
  }
  const auto bind = [handle]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    return function != nullptr;
  };
  if (!bind(getinfo_, "fi_getinfo") || !bind(freeinfo_, "fi_freeinfo") ||
      !bind(dupinfo_, "fi_dupinfo") || !bind(fabric_, "fi_fabric") ||
      !bind(strerror_, "fi_strerror")) {
    return fail(ELIBACC, "{} is not libfabric", path);
  }
  bind(fork_status_, "ibv_is_fork_initialized");
  loader = getpid();
  // It reads its settings in the first call.
  fi_info* providers = nullptr;
  const int status =
      getinfo_(api_version, nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &providers);
  if (status != 0) {
    return fail(ELIBACC, "cannot start {}: {}; version 1.11 or later is needed", path,
                text_of(status));
  }
  freeinfo_(providers);
  return {};
}

Result<Info> Library::find(const std::string& provider) const {
  const Info hints = adopt(dupinfo_(nullptr));
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG | FI_RMA;
  hints->mode = FI_RX_CQ_DATA;
  hints->ep_attr->type = FI_EP_MSG;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  // A message must not overtake the data that it announces.
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  fi_info* found = nullptr;
  const ForkGuard guard;
  const int status = getinfo_(api_version, nullptr, nullptr, 0, hints.get(), &found);
  if (status == -FI_ENODATA) return nullptr;
  SPATE_TRY(check(status, "list the RDMA devices"));
  return adopt(found);
}

Result<std::shared_ptr<fid_fabric>> Library::open_fabric(const fi_info& info) const {
  fid_fabric* fabric = nullptr;
  SPATE_TRY(check(fabric_(info.fabric_attr, &fabric, nullptr), "open the fabric"));
  return own(fabric);
}

Info Library::copy(const fi_info& info) const {
  Info copied = adopt(dupinfo_(&info));
  if (!copied) throw std::bad_alloc();
  return copied;
}

bool Library::keeps_pins_across_fork() const {
  constexpr int disabled = 0;  // IBV_FORK_DISABLED
  return fork_status_ != nullptr && fork_status_() != disabled;
}

std::string Library::text_of(int64_t status) const {
  return strerror_(static_cast<int>(std::abs(status)));
}

Result<> check(int64_t status, std::string_view action) {
  if (status >= 0) return {};
  return fail(ENOTCONN, "cannot {}: {}", action, SPATE_TRY(Library::load())->text_of(status));
}

void close_object(fid* object) {
  const Result<> closed = check(fi_close(object), "close an RDMA object");
  if (!closed) log::error("{}", closed.error().message);
}

}  // namespace spate::io::rdma
