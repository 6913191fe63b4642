// Names a store on any engine, and opens it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "kv/engine.h"

namespace spate::kv {

// No error here repeats the URL, which may hold a password.
struct StoreUrl {
  enum class Scheme { rocksdb, postgresql, fdb };

  // Takes rocksdb:DIR or just DIR, postgresql://… or postgres://…, and fdb:CLUSTER_FILE.
  static Result<StoreUrl> parse(std::string_view text);

  std::string text() const;
  bool is_embedded() const { return scheme == Scheme::rocksdb; }
  // Makes the store if it is missing.
  Result<std::unique_ptr<Engine>> open() const;

  Scheme scheme{};
  // A path, except for PostgreSQL, where it is the whole URL.
  std::string location;
};

}  // namespace spate::kv
