// Opening files, and the calls on open ones.
#include <fcntl.h>
#include <nanobind/stl/vector.h>

#include "client/locks.h"
#include "handles.h"

namespace spate::python {
namespace {

OpenFile hold(const Connection& connection, std::shared_ptr<client::File> file) {
  return OpenFile(std::make_unique<Opening>(connection, std::move(file)));
}

// For a file that is open already, whose permissions were checked then.
wire::CallerT checked_caller() {
  wire::CallerT caller = client::this_process();
  caller.checked = true;
  return caller;
}

OpenFile open_as(const Connection& self, wire::CallerT caller, client::Location location, int flags,
                 uint32_t mode) {
  const client::OpenOptions options{.read = (flags & O_ACCMODE) != O_WRONLY,
                                    .write = (flags & O_ACCMODE) != O_RDONLY,
                                    .create = (flags & O_CREAT) != 0,
                                    .exclusive = (flags & O_EXCL) != 0,
                                    .truncate = (flags & O_TRUNC) != 0,
                                    .mode = mode};
  return call([=](const Abandoned&) -> Result<OpenFile> {
    return hold(self, SPATE_TRY(self->open(caller, location, options)));
  });
}

OpenFile open_path(const Connection& self, const nb::bytes& path, int flags, uint32_t mode) {
  return open_as(self, client::this_process(), {.path = from_python(path)}, flags, mode);
}

OpenFile reopen(const Connection& self, uint64_t inode, int flags) {
  return open_as(self, checked_caller(), {.at = InodeId{inode}}, flags & O_ACCMODE, 0);
}

nb::list open_many(const Connection& self, const std::vector<nb::bytes>& paths) {
  std::vector<client::Location> locations;
  locations.reserve(paths.size());
  for (const nb::bytes& path : paths) locations.push_back({.path = from_python(path)});
  using Files = std::vector<Result<OpenFile>>;
  auto open = [self, locations = std::move(locations)](const Abandoned&) mutable -> Result<Files> {
    Files files;
    for (auto& file : self->open_many(client::this_process(), std::move(locations))) {
      files.push_back(file ? Result<OpenFile>(hold(self, *std::move(file))) : fail(file.error()));
    }
    return files;
  };
  nb::list outcomes;
  for (Result<OpenFile>& file : call(std::move(open))) {
    outcomes.append(file ? nb::cast(*std::move(file)) : os_error(file.error()));
  }
  return outcomes;
}

// The client's files are let go of before their connection.
struct Transfers {
  Connection connection;
  std::vector<Transfer> list;
};

nb::list read_ranges(const Connection& self, const nb::list& requests) {
  Transfers reads{self, {}};
  nb::list targets;
  for (const nb::handle request : requests) {
    const auto& file = nb::cast<const OpenFile&>(request[0]);
    if (file->connection.share() != self.share()) throw nb::value_error("another client's file");
    const auto length = nb::cast<Py_ssize_t>(request[2]);
    nb::object target = request[3];
    Buffer into;
    if (target.is_none()) {
      target = nb::steal(PyBytes_FromStringAndSize(nullptr, length));
      if (!target) throw nb::python_error();
      into = Buffer::borrow(PyBytes_AsString(target.ptr()), length);
    } else {
      into = nb::cast<const Loan&>(target).bytes().slice(0, length);
    }
    reads.list.push_back({file->file, nb::cast<uint64_t>(request[1]), std::move(into)});
    targets.append(target);
  }
  using Counts = std::vector<Result<size_t>>;
  const Counts counts = call(
      [reads = std::move(reads)](const Abandoned& abandoned) -> Result<Counts> {
        return read_all(*reads.connection.share(), reads.list, abandoned);
      },
      targets);

  nb::list outcomes;
  for (const Result<size_t>& count : counts) {
    const nb::object target = targets[outcomes.size()];
    if (!count) {
      outcomes.append(os_error(count.error()));
    } else if (!nb::isinstance<nb::bytes>(target)) {
      outcomes.append(*count);
    } else {
      const auto bytes = nb::borrow<nb::bytes>(target);
      outcomes.append(*count == bytes.size() ? bytes : nb::bytes(bytes.data(), *count));
    }
  }
  return outcomes;
}

void write_ranges(const OpenFile& self, const nb::list& requests) {
  Transfers writes{self->connection, {}};
  for (const nb::handle request : requests) {
    writes.list.push_back(
        {self->file, nb::cast<uint64_t>(request[0]), nb::cast<const Loan&>(request[1]).bytes()});
  }
  call([writes = std::move(writes)](
           const Abandoned& abandoned) { return write_all(writes.list, abandoned); },
       requests);
}

void set_length(const OpenFile& self, uint64_t length) {
  call([self, length](const Abandoned&) {
    wire::ChangeRequestT changes;
    changes.length = length;
    changes.mtime_now = true;
    return self->connection->change(checked_caller(), {.at = self->file->id()}, std::move(changes));
  });
}

// No other opening has this address while this one lives.
uint64_t lock_identity(const OpenFile& self) {
  return reinterpret_cast<uintptr_t>(self.share().get());
}

bool try_lock(const OpenFile& self) {
  return call([self](const Abandoned& abandoned) -> Result<bool> {
    const client::Lock lock{.inode = self->file->id(),
                            .family = wire::LockFamily::flock,
                            .range = wire::whole_file(wire::LockMode::exclusive),
                            .owner = client::LockOwner{lock_identity(self)},
                            .handle = client::LockHandle{lock_identity(self)}};
    client::Locks& locks = self->connection->locks();
    const bool taken = !SPATE_TRY(locks.set(lock));
    if (abandoned) locks.on_release(lock.inode, lock.handle);
    return taken;
  });
}

void unlock(const OpenFile& self) {
  call([self](const Abandoned&) -> Result<bool> {
    return self->connection->locks().on_release(self->file->id(),
                                                client::LockHandle{lock_identity(self)});
  });
}

}  // namespace

void bind_files(nb::module_& module, nb::class_<Connection>& connection) {
  nb::class_<OpenFile>(module, "OpenFile")
      .def_prop_ro("is_inherited", &OpenFile::is_inherited)
      .def_prop_ro("connection", [](const OpenFile& self) { return self->connection; })
      .def("length", [](const OpenFile& self) { return self->file->inode().length; })
      .def("inode", [](const OpenFile& self) { return to_python(self->file->inode()); })
      .def("write", write_ranges)
      .def("truncate", set_length)
      .def("try_lock", try_lock)
      .def("unlock", unlock);
  connection.def("open", open_path)
      .def("reopen", reopen)
      .def("open_many", open_many)
      .def("read", read_ranges);
}

}  // namespace spate::python
