// A network that loses, repeats, delays and reorders messages, and may be cut in one direction.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "io/rpc.h"
#include "sim/world.h"

namespace spate::sim {

class Network {
 public:
  // What may befall each message, in percent.
  struct Noise {
    unsigned lost = 0;    // Without a word, so that the call times out.
    unsigned broken = 0;  // With its connection, so that the call fails at once.
    unsigned repeated = 0;
    unsigned delayed = 0;
    Duration max_delay{};
  };

  explicit Network(World& world);

  // The calling side for one life of a process. Destroy it when the process crashes.
  std::unique_ptr<io::Network> connect(Process& process);

  void listen(Process& process, io::Handler handler);
  // Callers learn of it at once if the machine lives on, and otherwise hear nothing.
  void stop_listening(const Process& process, bool machine_lives);
  // How many requests have reached a live process, and have not been answered.
  size_t unanswered() const;

  void set_noise(Noise noise) { noise_ = noise; }
  // For so long, nothing gets through. What is sent is lost or, with `holds`, arrives afterwards.
  void block(const Process& from, const Process& to, Duration duration, bool holds);
  void unblock_all() { blocks_.clear(); }

 private:
  class Caller;

  // One call, from when it is sent until nothing more can come of it.
  struct Exchange {
    Process* from;
    uint32_t life;
    std::string address;
    io::Request request;
    std::vector<Buffer> landing;
    Callback<io::Reply> done;  // Null once it has run.
  };
  using ExchangePtr = std::shared_ptr<Exchange>;

  struct Server {
    Process* process = nullptr;
    io::Handler handler;  // Null while the process is down.
    bool machine_lives = true;
    std::map<uint64_t, ExchangePtr> serving;
  };

  struct Block {
    const Process* from;
    const Process* to;
    Duration end;
    bool holds;
  };

  void send(const ExchangePtr& exchange);
  void arrive(Server& server, const ExchangePtr& exchange);
  void serve(Server& server, const ExchangePtr& exchange);
  void reply(const Server& server, const ExchangePtr& exchange, Result<io::Reply> answer);
  // How long a message takes; nothing if it never arrives.
  std::optional<Duration> travel(const Process& from, const Process& to,
                                 const ExchangePtr& exchange);
  void finish_after(Duration delay, const ExchangePtr& exchange, Result<io::Reply> answer);
  void finish(Exchange& exchange, Result<io::Reply> answer);

  World& world_;
  const Duration max_latency_;
  Noise noise_;
  std::vector<Block> blocks_;
  std::map<std::string, Server> servers_;
  uint64_t next_request_ = 0;
};

}  // namespace spate::sim
