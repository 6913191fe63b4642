// The flock and fcntl locks that this client holds and waits for. Thread-safe.
#pragma once

namespace spate::client {

class Session;

class Locks {
 public:
  explicit Locks(Session&) {}
};

}  // namespace spate::client
