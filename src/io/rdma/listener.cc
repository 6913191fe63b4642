#include "io/rdma/listener.h"

#include <rdma/fi_cm.h>

#include "base/log.h"
#include "io/asio.h"

namespace spate::io::rdma {

Knock::~Knock() {
  if (request_) fi_reject(door_.get(), request_->handle, nullptr, 0);
}

Result<std::unique_ptr<MessageLink>> Knock::accept(Queues& queues, const Ticket& ticket) {
  std::shared_ptr<fid_ep> endpoint = SPATE_TRY(open_endpoint(pool_->domain(), *request_));
  request_.reset();  // It is the endpoint's now.
  auto link = MessageLink::make(queues, pool_->domain(), std::move(endpoint));
  if (!link && link.error().code == ENOMEM) pool_->note_trouble(link.error());
  if (link) SPATE_TRY((*link)->accept(ticket.greeting_of("server")));
  return link;
}

Result<std::unique_ptr<Listener>> Listener::listen(EventLoop& loop, Fabric& fabric, bool is_local) {
  const TransportOptions& options = fabric.options();
  std::unique_ptr<Listener> listener(new Listener(loop, options.provider));
  for (const Device& device : *SPATE_TRY(fabric.devices())) {
    // To libfabric's tcp provider, every interface is a device.
    const bool is_chosen =
        options.has_real_devices() || !options.devices.empty() || device.is_loopback() == is_local;
    if (!is_chosen) continue;
    if (const Result<> opened = listener->open_door(device); !opened) {
      return fail_about(device.text(), opened.error());
    }
  }
  if (listener->doors_.empty()) return fail(ENODEV, "no RDMA device suits the address to serve on");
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
  offer.provider = provider_;
  offer.ticket = ++last_ticket_;
  for (const Door& door : doors_) {
    if (door.pool->check_untroubled()) offer.addresses.push_back(door.address);
  }
  expected_.emplace(offer.ticket, Expected{{key, transcript, offer.ticket}, std::move(on_knock)});
  loop_.post_after(lifetime, [this, number = offer.ticket] { expected_.erase(number); });
  return offer;
}

void Listener::on_event(size_t door, Result<EventQueue::Event> event) {
  if (!event || event->kind != FI_CONNREQ) return;
  Knock knock(doors_[door].handle, std::move(event->request), doors_[door].pool);
  const auto found = expected_.find(Ticket::number_in(event->greeting).value_or(0));
  if (found == expected_.end() || !found->second.ticket.is_greeting_of("client", event->greeting)) {
    return log::debug("refused an RDMA connection that had no valid ticket");
  }
  Expected expected = std::move(expected_.extract(found).mapped());
  expected.on_knock(std::move(knock), std::move(expected.ticket));
}

void Listener::keep_sweeping() {
  constexpr Duration sweep_interval = 5s;
  for (const Door& door : doors_) door.pool->sweep();
  loop_.post_after(sweep_interval, [this] { keep_sweeping(); });
}

wire::TransportReportT Listener::report() const {
  wire::TransportReportT report;
  report.provider = provider_;
  for (const Door& door : doors_) {
    report.devices.push_back(door.pool->domain().device().text());
    if (const Result<> fine = door.pool->check_untroubled(); !fine) {
      report.problem = fine.error().message;
      report.needs_attention = true;
    }
  }
  return report;
}

}  // namespace spate::io::rdma
