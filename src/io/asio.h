// The parts of Asio in use. They are slow to compile, so only this folder's sources include them.
#pragma once

// clang-format off
#include <utility>  // Asio 1.22 uses std::exchange without including it.
// clang-format on

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
