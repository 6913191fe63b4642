#include "io/rdma/listener.h"

#include <rdma/fi_cm.h>

#include "io/asio.h"

namespace spate::io::rdma {

Result<std::unique_ptr<MessageLink>> Knock::accept(Queues& queues, const Ticket& ticket) {
  auto link = MessageLink::make(queues, pool->domain(), std::move(endpoint));
  if (!link && link.error().code != ENOTCONN) pool->note_trouble(link.error());
  if (link) SPATE_TRY((*link)->accept(ticket.greeting_of("server")));
  return link;
}

Result<std::unique_ptr<Listener>> Listener::listen(EventLoop& loop, Fabric& fabric, bool is_local) {
  const TransportOptions& options = fabric.options();
  std::unique_ptr<Listener> listener(new Listener(loop, options));
  for (const Device& device : *SPATE_TRY(fabric.devices())) {
    // To libfabric's tcp provider, every interface is a device.
    const bool is_chosen =
        options.has_real_devices() || !options.devices.empty() || device.is_loopback() == is_local;
    if (!is_chosen) continue;
    if (const Result<> opened = listener->open_door(device); !opened) {
      listener->start_problem_ = fail_about(device.text(), opened.error()).error().message;
    }
  }
  if (listener->doors_.empty()) {
    const std::string& problem = listener->start_problem_;
    return fail(ENODEV, "{}",
                problem.empty() ? "no RDMA device suits the address to serve on" : problem);
  }
  listener->keep_sweeping();
  return listener;
}

Listener::~Listener() {
  for (const Door& door : doors_) door.events->unsubscribe(&door.handle->fid);
}

Result<> Listener::open_door(const Device& device) {
  constexpr std::string_view action = "listen for RDMA connections";
  Door door{.events = SPATE_TRY(EventQueue::open(loop_, device))};
  door.pool = std::make_shared<PinnedPool>(SPATE_TRY(Domain::open(device)));
  fid_pep* opened = nullptr;
  SPATE_TRY(check(fi_passive_ep(device.fabric.get(), device.info.get(), &opened, nullptr), action));
  door.handle = own(opened, door.events->handle());
  SPATE_TRY(check(fi_pep_bind(opened, &door.events->handle()->fid, 0), action));
  SPATE_TRY(check(fi_listen(opened), action));
  asio::ip::tcp::endpoint bound;
  size_t size = bound.capacity();
  SPATE_TRY(check(fi_getname(&opened->fid, bound.data(), &size), action));
  door.address = Address{device.host, bound.port()}.text();
  door.events->subscribe(&opened->fid, std::bind_front(&Listener::on_event, this, doors_.size()));
  doors_.push_back(std::move(door));
  return {};
}

wire::RdmaOfferT Listener::offer(const ClusterKey& key, const Transcript& transcript,
                                 Duration lifetime, OnKnock on_knock) {
  wire::RdmaOfferT offer;
  offer.provider = options_.provider;
  offer.ticket = ++last_ticket_;
  for (const Door& door : doors_) {
    if (door.pool->check_untroubled()) offer.addresses.push_back(door.address);
  }
  expected_.emplace(offer.ticket, Expected{{key, transcript, offer.ticket}, std::move(on_knock)});
  loop_.post_after(lifetime, [this, number = offer.ticket] { expected_.erase(number); });
  return offer;
}

// Before libfabric 1.21, the verbs provider never frees a request that is rejected.
void Listener::refuse(const Door& door, fi_info& request) const {
  if (options_.has_real_devices() && open_endpoint(door.pool->domain(), request)) return;
  fi_reject(door.handle.get(), request.handle, nullptr, 0);
}

void Listener::on_event(size_t door_index, Result<EventQueue::Event> event) {
  // Accepting takes a disk's loop a while. The rest of a crowd starts by TCP, and comes back.
  constexpr long max_waiting_knocks = 128;
  if (!event || event->kind != FI_CONNREQ) return;
  const Door& door = doors_[door_index];
  const auto found = expected_.find(Ticket::number_in(event->greeting).value_or(0));
  if (found == expected_.end() || !found->second.ticket.is_greeting_of("client", event->greeting) ||
      places_.use_count() > max_waiting_knocks) {
    return refuse(door, *event->request);
  }
  Expected expected = std::move(expected_.extract(found).mapped());
  // At once: until a request has its endpoint, the verbs provider takes news of it for news of the
  // listener, and corrupts that.
  auto endpoint = open_endpoint(door.pool->domain(), *event->request);
  if (!endpoint) {
    door.pool->note_trouble(endpoint.error());
    return refuse(door, *event->request);
  }
  expected.on_knock({*std::move(endpoint), door.pool, places_}, std::move(expected.ticket));
}

void Listener::keep_sweeping() {
  constexpr Duration sweep_interval = 5s;
  for (const Door& door : doors_) door.pool->sweep();
  loop_.post_after(sweep_interval, [this] { keep_sweeping(); });
}

wire::TransportReportT Listener::report() const {
  wire::TransportReportT report;
  report.provider = options_.provider;
  report.problem = start_problem_;
  for (const Door& door : doors_) {
    report.devices.push_back(door.pool->domain().device().text());
    const Result<> fine = door.pool->check_untroubled();
    if (!fine) report.problem = fine.error().message;
  }
  report.needs_attention = !report.problem.empty();
  return report;
}

}  // namespace spate::io::rdma
