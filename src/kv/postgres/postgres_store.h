// The PostgreSQL engine of the store. See docs/formats/stores.md.
#pragma once

#include <memory>
#include <string>

#include "kv/engine.h"

namespace spate::kv {

// `url` is as libpq takes it. The database must exist; the tables are made if they are missing. No
// error or log line repeats the password.
Result<std::unique_ptr<Engine>> open_postgres_store(const std::string& url);

}  // namespace spate::kv
