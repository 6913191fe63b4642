// What a server has carried on the lanes of file data, by transport. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace spate::io {

struct Traffic {
  std::atomic<uint64_t> tcp_connections = 0;
  std::atomic<uint64_t> rdma_connections = 0;
  // Payloads and replies' segments. Each byte is in one of these four.
  std::atomic<uint64_t> tcp_bytes = 0;
  std::atomic<uint64_t> rdma_read_bytes = 0;
  std::atomic<uint64_t> rdma_write_bytes = 0;
  std::atomic<uint64_t> rdma_message_bytes = 0;
  // Of those read and written, the ones that the caller did not copy.
  std::atomic<uint64_t> rdma_zero_copy_bytes = 0;

  std::map<std::string, uint64_t> counters() const {
    return {{"tcp_connections", tcp_connections},
            {"rdma_connections", rdma_connections},
            {"tcp_bytes", tcp_bytes},
            {"rdma_read_bytes", rdma_read_bytes},
            {"rdma_write_bytes", rdma_write_bytes},
            {"rdma_message_bytes", rdma_message_bytes},
            {"rdma_zero_copy_bytes", rdma_zero_copy_bytes}};
  }
};

}  // namespace spate::io
