#include "monitor/http_server.h"

#include <arpa/inet.h>
#include <microhttpd.h>

#include <cerrno>

namespace spate::monitor {
namespace {

constexpr unsigned max_http_connections = 256;
constexpr unsigned max_http_connections_per_host = 64;
constexpr unsigned http_idle_timeout_s = 20;

// Any site can point a name of its own at 127.0.0.1, and so read what only this host should.
bool is_local_name(std::string_view host_header, std::string_view bound_host) {
  const std::string host(host_header.substr(0, host_header.find(':')));
  in_addr address{};
  return host.empty() || host.starts_with('[') || host == "localhost" || host == bound_host ||
         inet_pton(AF_INET, host.c_str(), &address) == 1;
}

MHD_Result send_page(MHD_Connection* connection, Page page) {
  MHD_Response* const response =
      MHD_create_response_from_buffer(page.body.size(), page.body.data(), MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"Content-Type", page.content_type},
           {"Allow", "GET, HEAD"},
           {"Cache-Control", "no-store"},
           {"Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"},
           {"X-Content-Type-Options", "nosniff"}}) {
    MHD_add_response_header(response, name, value);
  }
  const MHD_Result queued = MHD_queue_response(connection, page.status, response);
  MHD_destroy_response(response);
  return queued;
}

}  // namespace

std::string url_of(const io::Address& address) { return fmt::format("http://{}/", address.text()); }

Result<std::unique_ptr<HttpServer>> HttpServer::start(io::ListeningSocket listener, Routes routes) {
  auto server = std::make_unique<HttpServer>(std::move(routes), listener);
  const MHD_AccessHandlerCallback handle = [](void* self, MHD_Connection* connection,
                                              const char* path, const char* method, const char*,
                                              const char*, size_t*, void**) {
    const char* const host = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host");
    return send_page(connection, static_cast<HttpServer*>(self)->answer(
                                     method, host != nullptr ? host : "", path));
  };
  server->daemon_ = MHD_start_daemon(
      MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr, handle, server.get(),
      MHD_OPTION_LISTEN_SOCKET, listener.socket.release(), MHD_OPTION_CONNECTION_LIMIT,
      max_http_connections, MHD_OPTION_PER_IP_CONNECTION_LIMIT, max_http_connections_per_host,
      MHD_OPTION_CONNECTION_TIMEOUT, http_idle_timeout_s, MHD_OPTION_END);
  if (server->daemon_ == nullptr) return fail(EIO, "cannot serve {}", url_of(listener.address));
  return server;
}

HttpServer::HttpServer(Routes routes, const io::ListeningSocket& listener)
    : routes_(std::move(routes)), address_(listener.address), is_loopback_(listener.is_loopback) {}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

Page HttpServer::answer(std::string_view method, std::string_view host,
                        std::string_view path) const {
  if (is_loopback_ && !is_local_name(host, address_.host)) {
    return {.body = "Open this as localhost, or by its address.\n", .status = MHD_HTTP_FORBIDDEN};
  }
  if (method != "GET" && method != "HEAD") {
    return {.body = "This is read-only.\n", .status = MHD_HTTP_METHOD_NOT_ALLOWED};
  }
  const auto route = routes_.find(path);
  if (route == routes_.end()) {
    return {.body = "There is no such page. Try /metrics, /healthz or /readyz.\n",
            .status = MHD_HTTP_NOT_FOUND};
  }
  return route->second();
}

}  // namespace spate::monitor
