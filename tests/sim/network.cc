#include "sim/network.h"

#include <cstring>

#include "sim/verdict.h"

namespace spate::sim {
namespace {

Buffer copy_to_pages(const Buffer& bytes) {
  const Buffer copy = Buffer::allocate_pages(bytes.size());
  if (!bytes.empty()) std::memcpy(copy.data(), bytes.data(), bytes.size());
  return copy;
}

std::unexpected<Error> broken_connection() { return fail({ENOTCONN, "no connection"}); }

}  // namespace

class Network::Caller final : public io::Network {
 public:
  Caller(sim::Network& network, Process& process) : network_(network), process_(process) {}
  ~Caller() override {
    for (const ExchangePtr& exchange : calls_) exchange->done = nullptr;
  }

  // The payload is copied, since a message may still arrive after its caller has given up.
  void call(const std::string& address, io::Lane, io::Call call,
            Callback<io::Reply> done) override {
    size_t room_bytes = 0;
    for (const Buffer& landing : call.landing) room_bytes += landing.size();
    const auto exchange = std::make_shared<Exchange>(
        &process_, process_.life(), address,
        io::Request{call.method, std::move(call.message), copy_to_pages(call.payload), room_bytes},
        std::move(call.landing), std::move(done));
    std::erase_if(calls_, [](const ExchangePtr& earlier) { return !earlier->done; });
    calls_.push_back(exchange);
    process_.post_after(call.timeout, [&network = network_, weak = std::weak_ptr(exchange)] {
      const ExchangePtr late = weak.lock();
      if (late && late->done) network.finish(*late, fail({ETIMEDOUT, "no answer"}));
    });
    network_.send(exchange);
  }

  void disconnect(const std::string& address) override {
    for (const ExchangePtr& exchange : calls_) {
      if (exchange->address == address) network_.finish_after(0s, exchange, broken_connection());
    }
  }

 private:
  sim::Network& network_;
  Process& process_;
  std::vector<ExchangePtr> calls_;
};

Network::Network(World& world)
    : world_(world), max_latency_(world.one_of<Duration>({200us, 2ms, 15ms})) {}

std::unique_ptr<io::Network> Network::connect(Process& process) {
  return std::make_unique<Caller>(*this, process);
}

void Network::listen(Process& process, io::Handler handler) {
  servers_[process.name()] = {&process, std::move(handler)};
}

void Network::stop_listening(const Process& process, bool machine_lives) {
  Server& server = servers_.at(process.name());
  server.handler = nullptr;
  server.machine_lives = machine_lives;
  for (const auto& [number, exchange] : std::exchange(server.serving, {})) {
    if (machine_lives) reply(server, exchange, broken_connection());
  }
}

size_t Network::unanswered() const {
  size_t count = 0;
  for (const auto& [address, server] : servers_) count += server.serving.size();
  return count;
}

void Network::block(const Process& from, const Process& to, Duration duration, bool holds) {
  std::erase_if(blocks_, [&](const Block& block) { return block.end <= world_.now(); });
  blocks_.push_back({&from, &to, world_.now() + duration, holds});
}

std::optional<Duration> Network::travel(const Process& from, const Process& to,
                                        const ExchangePtr& exchange) {
  Duration delay = world_.between(20us, max_latency_);
  for (const Block& block : blocks_) {
    if (block.from != &from || block.to != &to || block.end <= world_.now()) continue;
    if (!block.holds) return std::nullopt;
    delay = std::max(delay, block.end - world_.now() + world_.between(0s, 20ms));
  }
  if (world_.percent(noise_.lost)) return std::nullopt;
  if (world_.percent(noise_.broken)) {
    finish_after(delay, exchange, broken_connection());
    if (world_.percent(50)) return std::nullopt;
    delay += 1us;
  }
  if (world_.percent(noise_.delayed)) delay += world_.between(0s, noise_.max_delay);
  return delay;
}

void Network::send(const ExchangePtr& exchange) {
  const auto found = servers_.find(exchange->address);
  require(found != servers_.end(), "a call went to the unknown address '{}'", exchange->address);
  Server& server = found->second;
  const auto arrive_after = [&](Duration delay) {
    world_.after(delay, [this, &server, exchange] { arrive(server, exchange); });
  };
  const std::optional<Duration> delay = travel(*exchange->from, *server.process, exchange);
  if (!delay) return;
  arrive_after(*delay);
  if (world_.percent(noise_.repeated)) arrive_after(*delay + world_.between(0s, noise_.max_delay));
}

// Whichever life of the process is there now gets the request.
void Network::arrive(Server& server, const ExchangePtr& exchange) {
  if (server.handler) {
    server.process->post([this, &server, exchange] { serve(server, exchange); });
  } else if (server.machine_lives) {
    reply(server, exchange, broken_connection());
  }
}

void Network::serve(Server& server, const ExchangePtr& exchange) {
  const uint64_t number = next_request_++;
  server.serving.emplace(number, exchange);
  server.handler(exchange->request, [this, &server, number](Result<io::Reply> answer) {
    const auto served = server.serving.extract(number);
    require(!served.empty(), "{} answered a request twice", server.process->name());
    reply(server, served.mapped(), std::move(answer));
  });
}

void Network::reply(const Server& server, const ExchangePtr& exchange, Result<io::Reply> answer) {
  if (const std::optional<Duration> delay = travel(*server.process, *exchange->from, exchange)) {
    finish_after(*delay, exchange, std::move(answer));
  }
}

void Network::finish_after(Duration delay, const ExchangePtr& exchange, Result<io::Reply> answer) {
  if (!exchange->done || exchange->from->life() != exchange->life) return;
  Task task = [this, exchange, answer = std::move(answer)]() mutable {
    if (exchange->done) finish(*exchange, std::move(answer));
  };
  world_.after(delay, std::move(task), exchange->from);
}

void Network::finish(Exchange& exchange, Result<io::Reply> answer) {
  const std::vector<Buffer> landing = std::move(exchange.landing);
  for (size_t i = 0; answer && i < answer->segments.size(); ++i) {
    Buffer& segment = answer->segments[i];
    require(i < landing.size() && segment.size() <= landing[i].size(),
            "a reply from {} overflows its landing buffers", exchange.address);
    std::ranges::copy(segment.span(), landing[i].data());
    segment = landing[i].slice(0, segment.size());
  }
  const uint16_t method = raw(exchange.request.method);
  world_.note(method << 16 | (answer ? 0 : answer.error().code));
  if (!answer || method >= raw(wire::Method::read)) {
    world_.trace("{}: call {} to {}: {}", exchange.from->name(), method, exchange.address,
                 answer ? "done" : std::string_view(answer.error().message));
  }
  std::exchange(exchange.done, nullptr)(std::move(answer));
}

}  // namespace spate::sim
