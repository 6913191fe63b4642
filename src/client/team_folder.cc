#include "client/team_folder.h"

#include <cerrno>

#include "base/random.h"
#include "base/wait.h"
#include "client/locks.h"

namespace spate::client {
namespace {

constexpr const char* leader_name = "spate-leader";
// Such a message is the target of a symlink, after one more character since none may be empty.
constexpr size_t max_short_message_bytes = 2 * kib;
constexpr OpenOptions new_private_file{
    .write = true, .create = true, .exclusive = true, .mode = 0600};

Lock presence_lock(InodeId inode) {
  return {.inode = inode,
          .family = wire::LockFamily::flock,
          .range = wire::whole_file(wire::LockMode::exclusive),
          .handle = LockHandle{raw(inode)}};
}

template <class T>
bool has_vanished(const Result<T>& result) {
  return !result && (result.error().code == ENOENT || result.error().code == ESTALE);
}

std::string member_name(uint32_t rank) { return fmt::format("rank-{}", rank); }

}  // namespace

Presence::~Presence() {
  if (file_) client_.locks().on_release(inode(), presence_lock(inode()).handle);
}

Result<bool> Presence::take() { return !SPATE_TRY(client_.locks().set(presence_lock(inode()))); }

Result<bool> Presence::keep() {
  const LockHandle handle = presence_lock(inode()).handle;
  const Result<> held = client_.locks().check(inode(), handle);
  if (held) return true;
  if (client_.locks().check_not_lost(inode(), handle)) return fail(held.error());
  client_.locks().on_release(inode(), handle);
  return take();
}

Result<bool> Presence::is_taken_by_another() const {
  const Result<Locks::Outcome> obstacle = wait_for<Locks::Outcome>(
      [&](auto done) { client_.locks().test(presence_lock(inode()), std::move(done)); });
  return !has_vanished(obstacle) && SPATE_TRY(obstacle).has_value();
}

Result<Presence> TeamFolder::open_presence(Location location, OpenOptions options) const {
  return Presence(client_, SPATE_TRY(client_.open(caller_, std::move(location), options)));
}

Result<std::optional<Presence>> TeamFolder::claim() {
  const Result<wire::InodeT> made = client_.make_directory(caller_, {.path = path_}, 0700);
  if (!made && made.error().code != EEXIST) return fail(made.error());

  // The last leader may remove the folder at any of these steps.
  Result<std::optional<Presence>> claimed = [&]() -> Result<std::optional<Presence>> {
    const InodeId folder = SPATE_TRY(client_.stat(caller_, {.path = path_}, false)).id;
    const wire::ListReplyT held = SPATE_TRY(client_.list(caller_, folder, "", 3));
    for (const auto& entry : held.entries) {
      if (entry->name == leader_name || (entry->name == "run" && held.entries.size() > 1)) continue;
      return fail(ENOTEMPTY, "it is in the way, and was not made by this command");
    }
    Presence lock = SPATE_TRY(
        open_presence({folder, leader_name}, {.write = true, .create = true, .mode = 0600}));
    if (!SPATE_TRY(lock.take())) return std::nullopt;
    if (SPATE_TRY(client_.stat(caller_, {.path = path_}, false)).id != folder) return std::nullopt;

    const Result<> cleared = client_.detach(caller_, {folder, "run"});
    if (!cleared && !has_vanished(cleared)) return fail(cleared.error());
    run_ = SPATE_TRY(client_.make_directory(caller_, {folder, "run"}, 0700)).id;
    return lock;
  }();
  if (has_vanished(claimed)) return std::nullopt;
  return claimed;
}

Result<> TeamFolder::remove() { return client_.detach(caller_, {.path = path_}); }

Result<InodeId> TeamFolder::latest_run() const {
  const Result<wire::InodeT> latest = client_.stat(caller_, {.path = run_path()}, false);
  return has_vanished(latest) ? InodeId::none : SPATE_TRY(latest).id;
}

Result<bool> TeamFolder::is_latest() const { return SPATE_TRY(latest_run()) == run_; }

Result<> TeamFolder::follow() {
  run_ = SPATE_TRY(latest_run());
  return {};
}

Result<Presence> TeamFolder::leader() const {
  return open_presence({.path = path_ + '/' + leader_name}, {.read = true});
}

Result<std::optional<Presence>> TeamFolder::enrol(uint32_t rank) const {
  Result<Presence> own = open_presence({run_, member_name(rank)}, new_private_file);
  if (!own && own.error().code == EEXIST) return std::nullopt;
  if (!own) return fail(own.error());
  if (!SPATE_TRY(own->take())) return std::nullopt;
  return *std::move(own);
}

Result<Presence> TeamFolder::member(uint32_t rank) const {
  return open_presence({run_, member_name(rank)}, {.read = true});
}

Result<> TeamFolder::post(const std::string& name, std::string_view message) const {
  if (message.size() <= max_short_message_bytes && !message.contains('\0')) {
    SPATE_TRY(client_.make_symlink(caller_, {run_, name}, fmt::format("={}", message)));
    return {};
  }
  const Location draft{run_, fmt::format("draft-{:016x}", unique_id())};
  const std::shared_ptr<File> file = SPATE_TRY(client_.open(caller_, draft, new_private_file));
  const Buffer bytes = Buffer::borrow(const_cast<char*>(message.data()), message.size());
  SPATE_TRY(wait_for([&](Callback<> done) { file->write(0, bytes, std::move(done)); }));
  return client_.rename(caller_, draft, {run_, name}, Rename::no_replace);
}

Result<std::optional<std::string>> TeamFolder::fetch(const std::string& name) const {
  const Result<wire::InodeT> found = client_.stat(caller_, {run_, name}, false);
  if (has_vanished(found)) return std::nullopt;
  if (SPATE_TRY(found).kind == wire::FileKind::symlink) return found->symlink_target.substr(1);
  const std::shared_ptr<File> file = SPATE_TRY(client_.open(caller_, {found->id}, {.read = true}));
  const uint64_t length = file->inode().length;
  if (length > max_message_bytes) return fail(EFBIG, "{}/{} is no message", run_path(), name);
  std::string message(length, '\0');
  const Buffer into = Buffer::borrow(message.data(), message.size());
  message.resize(
      SPATE_TRY(wait_for<size_t>([&](auto done) { file->read(0, into, std::move(done)); })));
  return message;
}

}  // namespace spate::client
