// Serves a few read-only pages over HTTP, from a thread of its own.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "io/tcp_listen.h"

struct MHD_Daemon;  // NOLINT(readability-identifier-naming)

namespace spate::monitor {

struct Page {
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
  unsigned status = 200;
};

// By path. They are called one at a time, so none should wait long.
using Routes = std::map<std::string, std::function<Page()>, std::less<>>;

std::string url_of(const io::Address& address);

class HttpServer {
 public:
  static Result<std::unique_ptr<HttpServer>> start(io::ListeningSocket listener, Routes routes);

  HttpServer(Routes routes, const io::ListeningSocket& listener);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  // Waits for the page that is being made.
  ~HttpServer();

 private:
  Page answer(std::string_view method, std::string_view host, std::string_view path) const;

  const Routes routes_;
  const io::Address address_;
  const bool is_loopback_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace spate::monitor
