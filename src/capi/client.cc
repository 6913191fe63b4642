// Connecting, disconnecting, and registering memory.
#include <unistd.h>

#include "capi/handles.h"

namespace spate::capi {
namespace {

Result<client::Options> client_options(const spate_options* given) {
  spate_options options{};
  if (given != nullptr) {
    SPATE_TRY(check_size(given->size, sizeof given->size, "spate_options"));
    SPATE_TRY(copy_in(given, given->size, &options, sizeof options, "spate_options"));
  }
  if (options.io_threads > client::max_io_threads) {
    return fail(EINVAL, "io_threads is {}, and may be at most {}", options.io_threads,
                client::max_io_threads);
  }
  const auto text = [](const char* value) { return value == nullptr ? "" : value; };
  client::Options result = SPATE_TRY(client::find_cluster(
      text(options.cluster), text(options.key_file),
      {text(options.transport), text(options.rdma_devices), text(options.rdma_provider)}));
  if (options.deadline_ms != 0) result.deadline = std::chrono::milliseconds(options.deadline_ms);
  result.io_threads = options.io_threads;
  result.cache = SPATE_TRY(result.cache.resolve());
  return result;
}

}  // namespace

Result<> check_usable(const spate_client* client) {
  SPATE_TRY(check_present(client, "client"));
  if (client->process != getpid()) {
    return fail(ECHILD, "the client belongs to process {}; connect again after fork()",
                client->process);
  }
  return {};
}

Result<Hold<spate_client>> hold(spate_client* client) {
  SPATE_TRY(check_usable(client));
  return Hold(client);
}

}  // namespace spate::capi

using namespace spate;
using namespace spate::capi;

int spate_connect(const spate_options* options, spate_client** client) {
  return guarded([&]() -> Result<> {
    SPATE_TRY(check_present(static_cast<const void*>(client), "client"));
    *client = nullptr;
    client::Options settings = SPATE_TRY(client_options(options));
    auto handle = std::make_unique<spate_client>();
    handle->library = SPATE_TRY(client::Client::connect(std::move(settings)));
    handle->caller = client::this_process();
    handle->process = getpid();
    *client = handle.release();
    return {};
  });
}

int spate_disconnect(spate_client* client) {
  return guarded([&]() -> Result<> {
    if (client == nullptr) return {};
    SPATE_TRY(check_usable(client));
    if (const size_t holds = client->holds; holds > 0) {
      return fail(EBUSY, "the client still has {} files, directories, queues, caches or calls",
                  holds);
    }
    delete client;
    return {};
  });
}

int spate_register_memory(spate_client* client, void* address, size_t length) {
  return guarded([&]() -> Result<> {
    const Hold<spate_client> held = SPATE_TRY(hold(client));
    return held->library->register_memory({static_cast<std::byte*>(address), length});
  });
}

int spate_unregister_memory(spate_client* client, void* address) {
  return guarded([&]() -> Result<> {
    const Hold<spate_client> held = SPATE_TRY(hold(client));
    return held->library->unregister_memory(address);
  });
}
