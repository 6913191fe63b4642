// A connection's calls on the namespace.
#include <nanobind/stl/vector.h>

#include <latch>

#include "handles.h"

namespace spate::python {
namespace {

using client::this_process;

client::Location from_root(const nb::bytes& path) { return {.path = from_python(path)}; }

nb::tuple stat_path(const Connection& self, const nb::bytes& path, bool follow) {
  return to_python(call([self, at = from_root(path), follow](const Abandoned&) {
    return self->stat(this_process(), at, follow);
  }));
}

// Each symlink's target, and nothing for any other path, even one that cannot be looked up.
Result<std::vector<std::string>> find_targets(client::Client& client,
                                              const std::vector<client::Location>& locations) {
  const wire::CallerT caller = this_process();
  std::vector<Result<std::string>> targets(locations.size());
  const auto pending = std::make_shared<std::latch>(locations.size());
  for (size_t i = 0; i < locations.size(); ++i) {
    client.stat(caller, locations[i], false, [pending, &target = targets[i]](auto inode) {
      if (inode) target = std::move(inode->symlink_target);
      if (!inode && inode.error().code == EIO) target = fail(inode.error());
      pending->count_down();
    });
  }
  pending->wait();
  std::vector<std::string> found;
  found.reserve(targets.size());
  for (Result<std::string>& target : targets) found.push_back(SPATE_TRY(std::move(target)));
  return found;
}

nb::list read_links(const Connection& self, const std::vector<nb::bytes>& paths) {
  std::vector<client::Location> locations(paths.size());
  std::ranges::transform(paths, locations.begin(), from_root);
  nb::list targets;
  for (const std::string& target : call([self, locations = std::move(locations)](const Abandoned&) {
         return find_targets(*self.share(), locations);
       })) {
    targets.append(to_python(target));
  }
  return targets;
}

nb::tuple list_page(const Connection& self, uint64_t directory, uint64_t seal,
                    const nb::bytes& after) {
  const wire::ListReplyT page = call([=, after = from_python(after)](const Abandoned&) {
    return self->list(this_process(), InodeId{directory}, after, 0, SealId{seal});
  });
  nb::list entries;
  for (const auto& entry : page.entries) {
    entries.append(nb::make_tuple(to_python(entry->name), to_python(*entry->inode)));
  }
  return nb::make_tuple(entries, page.more);
}

void make_directory(const Connection& self, const nb::bytes& path, uint32_t mode) {
  call([self, at = from_root(path), mode](const Abandoned&) {
    return self->make_directory(this_process(), at, mode);
  });
}

template <auto removal>
void remove_path(const Connection& self, const nb::bytes& path) {
  call([self, at = from_root(path)](const Abandoned&) {
    return std::invoke(removal, self.share(), this_process(), at);
  });
}

void rename_path(const Connection& self, const nb::bytes& source, const nb::bytes& target,
                 bool replace, bool exchange) {
  client::Rename how = replace ? client::Rename::replace : client::Rename::no_replace;
  if (exchange) how = client::Rename::exchange;
  call([self, from = from_root(source), to = from_root(target), how](const Abandoned&) {
    return self->rename(this_process(), from, to, how);
  });
}

}  // namespace

void bind_names(nb::class_<Connection>& connection) {
  connection.def("stat", stat_path)
      .def("read_links", read_links)
      .def("list_page", list_page)
      .def("mkdir", make_directory)
      .def("unlink", remove_path<&client::Client::unlink>)
      .def("rmdir", remove_path<&client::Client::remove_directory>)
      .def("detach", remove_path<&client::Client::detach>)
      .def("rename", rename_path);
}

}  // namespace spate::python
