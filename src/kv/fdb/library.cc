#include "kv/fdb/library.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>
#include <thread>

#include "base/log.h"
#include "base/thread_pool.h"

namespace spate::kv::fdb {
namespace {

constexpr int api_version = 630;

// The library allows one network for the life of a process, and must not be left running at exit.
class Runtime {
 public:
  Runtime() : outcome_(start()) {}
  ~Runtime() {
    if (!network_.joinable()) return;
    stop_network_() == 0 ? network_.join() : network_.detach();
  }

  Result<const Library*> library() const {
    SPATE_TRY(outcome_);
    return &library_;
  }

 private:
  Result<> start() {
    const char* named = std::getenv("SPATE_FDB_LIBRARY");
    const std::string path = named != nullptr && *named != '\0' ? named : "libfdb_c.so";
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      return fail(ELIBACC,
                  "cannot load FoundationDB's client library ({}); install foundationdb-clients, "
                  "or name the library in SPATE_FDB_LIBRARY",
                  dlerror());
    }
    if (const std::string missing = bind_all(handle); !missing.empty()) {
      return fail(ELIBACC, "{} is not a FoundationDB client library from 6.3 on: it lacks {}", path,
                  missing);
    }
    Code code = select_api_version_(api_version, api_version);
    if (code == 0) code = setup_network_();
    if (code != 0) return fail(ELIBACC, "cannot start {}: {}", path, library_.get_error(code));
    network_ = start_thread("fdb-network", [this] {
      if (const Code ended = run_network_(); ended != 0) {
        log::error("FoundationDB's network has failed: {}", library_.get_error(ended));
      }
    });
    return {};
  }

  // Gives the name of a function that is missing, if any is.
  std::string bind_all(void* handle) {
    std::string missing;
    const auto bind = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(handle, name));
      if (function == nullptr && missing.empty()) missing = name;
    };
    bind(select_api_version_, "fdb_select_api_version_impl");
    bind(setup_network_, "fdb_setup_network");
    bind(run_network_, "fdb_run_network");
    bind(stop_network_, "fdb_stop_network");
#define SPATE_BIND(name) bind(library_.name, "fdb_" #name)
    SPATE_BIND(get_error);
    SPATE_BIND(error_predicate);
    SPATE_BIND(get_client_version);
    SPATE_BIND(create_database);
    SPATE_BIND(database_destroy);
    SPATE_BIND(database_create_transaction);
    SPATE_BIND(transaction_destroy);
    SPATE_BIND(transaction_set_option);
    SPATE_BIND(transaction_get_read_version);
    SPATE_BIND(transaction_get);
    SPATE_BIND(transaction_get_range);
    SPATE_BIND(transaction_set);
    SPATE_BIND(transaction_atomic_op);
    SPATE_BIND(transaction_clear);
    SPATE_BIND(transaction_clear_range);
    SPATE_BIND(transaction_add_conflict_range);
    SPATE_BIND(transaction_commit);
    SPATE_BIND(future_destroy);
    SPATE_BIND(future_block_until_ready);
    SPATE_BIND(future_get_error);
    SPATE_BIND(future_get_int64);
    SPATE_BIND(future_get_value);
    SPATE_BIND(future_get_keyvalue_array);
#undef SPATE_BIND
    return missing;
  }

  Library library_{};
  Code (*select_api_version_)(int wanted, int as_compiled) = nullptr;
  Code (*setup_network_)() = nullptr;
  Code (*run_network_)() = nullptr;
  Code (*stop_network_)() = nullptr;
  std::thread network_;
  Result<> outcome_;  // Last, since making it fills in the rest.
};

}  // namespace

Result<const Library*> load_library() {
  static const Runtime runtime;
  return runtime.library();
}

}  // namespace spate::kv::fdb
