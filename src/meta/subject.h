// Names in an error what its request was about.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "meta/inodes.h"

namespace spate::meta {

inline std::string subject_at(InodeId at, std::string_view path = {}) {
  if (path.empty()) return fmt::format("inode {}", raw(at));
  return printable(path.substr(0, wire::max_path_bytes));
}

template <class Request>
std::string subject_of(const Request& request) {
  if constexpr (requires { request.new_path; }) {
    return subject_at(request.at, request.path) + " -> " +
           subject_at(request.new_at, request.new_path);
  } else if constexpr (requires { request.path; }) {
    return subject_at(request.at, request.path);
  } else if constexpr (requires { request.token; }) {
    return request.directory.empty() ? "tokens" : subject_at(InodeId::root, request.directory);
  } else if constexpr (requires { request.inode; }) {
    return subject_at(request.inode);
  } else if constexpr (requires { request.directory; }) {
    return subject_at(request.directory);
  } else {
    return "the cache's group";
  }
}

// A procedure's error as its client gets it.
template <class Request>
std::unexpected<Error> fail_request(const Request& request, Error error) {
  if (error.code == postponed) error.code = EAGAIN;
  return fail_about(subject_of(request), error);
}

}  // namespace spate::meta
