// An empty store on any engine, which goes with its owner. The shared engines are on the servers
// that SPATE_TEST_POSTGRES and SPATE_TEST_FDB name.
#pragma once

#include <cstdlib>

#include "base/random.h"
#include "kv/engines/store_url.h"
#include "kv/postgres/connection.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::testing {

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

class ScratchStore {
 public:
  // Why the engine cannot be tested here. Empty if it can.
  static std::string obstacle_to(std::string_view engine) {
    const char* name = engine == "fdb" ? "SPATE_TEST_FDB" : "SPATE_TEST_POSTGRES";
    return engine == "embedded" || !variable(name).empty() ? ""
                                                           : fmt::format("{} is not set", name);
  }

  // The engine is "embedded", "postgresql" or "fdb". Without one, SPATE_TEST_STORE may name it.
  explicit ScratchStore(std::string engine = variable("SPATE_TEST_STORE"))
      : engine_(std::move(engine)), url_(folder_.path()) {
    if (engine_ == "fdb") url_ = fmt::format("fdb:{}?prefix={}", variable("SPATE_TEST_FDB"), name_);
    if (engine_ != "postgresql") return;
    url_ = fmt::format("{}?options=-csearch_path%3D{}", variable("SPATE_TEST_POSTGRES"), name_);
    must(connect().run({("CREATE SCHEMA " + name_).c_str()}));
  }

  ~ScratchStore() {
    if (engine_ != "fdb") return;  // The others go with their folders.
    const auto clear_all = [](kv::Transaction& transaction) {
      transaction.clear_range(kv::KeyRange::with_prefix(""));
      return Result<>();
    };
    const auto store = try_open();
    EXPECT_TRUE(store && kv::run_transaction(**store, clear_all));
  }

  const std::string& url() const { return url_; }
  Result<std::unique_ptr<kv::Engine>> try_open() const {
    return SPATE_TRY(kv::StoreUrl::parse(url_)).open();
  }
  std::unique_ptr<kv::Engine> open() const { return must(try_open()); }

  // Past the engine, to PostgreSQL itself.
  kv::postgres::Connection connect() const {
    return must(kv::postgres::Connection::open(must(kv::postgres::Server::parse(url_)), 1h));
  }

 private:
  const std::string engine_;
  const std::string name_ = fmt::format("test_{:016x}", unique_id());
  ScratchFolder folder_;
  std::string url_;
};

}  // namespace spate::testing
