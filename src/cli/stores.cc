#include "cli/stores.h"

#include <cerrno>
#include <cstdlib>

#include "base/files.h"
#include "cli/command.h"
#include "kv/restore.h"

namespace spate::cli {

Result<std::string> store_or_default(const std::string& flag) {
  if (!flag.empty()) return flag;
  const char* named = std::getenv(store_variable);
  if (named != nullptr && *named != '\0') return named;
  return fail(misuse, "--store is required, unless {} is set", store_variable);
}

Result<std::unique_ptr<kv::Engine>> open_existing_store(const kv::StoreUrl& url) {
  if (url.is_embedded() && SPATE_TRY(is_vacant_folder(url.location))) {
    return fail(ENOENT, "{} holds no cluster", url.text());
  }
  std::unique_ptr<kv::Engine> store = SPATE_TRY(url.open());
  SPATE_TRY(kv::check_not_restoring(*store));
  if (SPATE_TRY(kv::is_empty(*store))) return fail(ENOENT, "{} holds no cluster", store->name());
  return store;
}

}  // namespace spate::cli
