#include "io/rdma/dialer.h"

#include <fmt/format.h>

namespace spate::io::rdma {

// Through which tasks, on any thread, find the dialer if it is still there.
struct Dialer::Mailbox {
  std::mutex mutex;
  Dialer* dialer = nullptr;

  Dialer* find() {
    const std::lock_guard lock(mutex);
    return dialer;
  }
};

struct Dialer::Opened {
  std::string text;
  Info path;
  std::shared_ptr<Exposure> exposure;
  std::shared_ptr<fid_ep> endpoint;
};

Dialer::Dialer(Fabric& fabric, Queues& queues, Target target, Duration timeout,
               Callback<Connection> done)
    : fabric_(fabric),
      queues_(queues),
      ticket_(target.ticket),
      done_(std::move(done)),
      mailbox_(std::make_shared<Mailbox>()) {
  mailbox_->dialer = this;
  queues.loop().post_after(timeout, [mailbox = mailbox_, timeout] {
    if (Dialer* self = mailbox->find()) {
      self->finish(fail(ENOTCONN, "no answer in {:.2g} s", to_seconds(timeout)));
    }
  });
  fabric.helpers().post([&fabric, mailbox = mailbox_, target = std::move(target)] {
    // Even for a dialer that has given up, so that the next finds the devices open.
    if (fabric.devices_or_warn() && mailbox->find() == nullptr) return;
    Result<Opened> opened = open(fabric, target);
    const std::lock_guard lock(mailbox->mutex);
    if (mailbox->dialer == nullptr) return;
    mailbox->dialer->queues_.loop().post([mailbox, opened = std::move(opened)]() mutable {
      Dialer* self = mailbox->find();
      if (self == nullptr) return;
      Result<> begun = opened ? self->connect(*std::move(opened)) : fail(opened.error());
      if (!begun) self->finish(std::move(begun));
    });
  });
}

Dialer::~Dialer() {
  const std::lock_guard lock(mailbox_->mutex);
  mailbox_->dialer = nullptr;
}

Result<Dialer::Opened> Dialer::open(Fabric& fabric, const Target& target) {
  const std::vector<Device>& devices = *SPATE_TRY(fabric.devices());
  const uint64_t turn = fabric.next_turn(fmt::format("{} {}", target.server, raw(target.lane)));
  const std::optional<Path> path = choose_path(devices, target.addresses, turn);
  if (!path) {
    return fail(ENETUNREACH, "no device here can reach its addresses, {}",
                fmt::join(target.addresses, ", "));
  }
  Opened opened{.text = fmt::format("from {} to {}", path->from->text(), path->to.text())};
  opened.path = SPATE_TRY(describe_path(*path));
  opened.exposure = SPATE_TRY(fabric.exposures().for_server(*path->from, target.server));
  auto endpoint = open_endpoint(*opened.exposure->domain, *opened.path);
  if (!endpoint) return fail_about(opened.text, endpoint.error());
  opened.endpoint = *std::move(endpoint);
  return opened;
}

Result<> Dialer::connect(Opened opened) {
  path_text_ = std::move(opened.text);
  connection_.exposure = std::move(opened.exposure);
  connection_.link = SPATE_TRY(
      MessageLink::make(queues_, *connection_.exposure->domain, std::move(opened.endpoint)));
  return connection_.link->connect(*opened.path, ticket_.greeting_of("client"),
                                   [mailbox = mailbox_](const Result<std::string>& greeting) {
                                     if (Dialer* self = mailbox->find())
                                       self->on_greeting(greeting);
                                   });
}

void Dialer::on_greeting(const Result<std::string>& greeting) {
  if (!greeting) return finish(fail(greeting.error()));
  if (ticket_.is_greeting_of("server", *greeting)) return finish({});
  finish(fail(EKEYREJECTED, "what answers does not hold the cluster key"));
}

void Dialer::finish(Result<> outcome) {
  {
    const std::lock_guard lock(mailbox_->mutex);
    mailbox_->dialer = nullptr;
  }
  Callback<Connection> done = std::move(done_);
  if (outcome) return done(std::move(connection_));
  connection_.link.reset();
  if (outcome.error().code == ENOMEM) fabric_.exposures().make_do_with_less();
  done(path_text_.empty() ? fail(outcome.error()) : fail_about(path_text_, outcome.error()));
}

}  // namespace spate::io::rdma
