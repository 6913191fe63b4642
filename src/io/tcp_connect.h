// Makes an outgoing TCP connection without blocking the loop.
#pragma once

#include <string>

#include "base/files.h"
#include "io/event_loop.h"

namespace spate::io {

// Tries each address that the host has, giving each `timeout`. `done` runs later, on the loop.
void tcp_connect(EventLoop& loop, const std::string& address, Duration timeout,
                 Callback<FileDescriptor> done);

}  // namespace spate::io
