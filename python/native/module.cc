// spatefs._native, which is private to the package. _native.pyi describes it.
#include <fmt/format.h>
#include <isa-l/crc.h>
#include <nanobind/stl/optional.h>

#include "base/fork.h"
#include "client/posix_mode.h"
#include "handles.h"

namespace spate::python {

Loan::Loan(nb::handle exporter, bool writable) {
  // With no format, so that arrays of any type will do.
  if (PyObject_GetBuffer(exporter.ptr(), &view_, PyBUF_STRIDES) != 0) throw nb::python_error();
  const bool is_contiguous = PyBuffer_IsContiguous(&view_, 'C') != 0;
  if (is_contiguous && (!writable || view_.readonly == 0)) return;
  PyBuffer_Release(&view_);
  throw nb::value_error(is_contiguous ? "cannot read into a read-only buffer"
                                      : "the buffer is not contiguous in C order");
}

Loan::Loan(nb::object owner, uintptr_t address, size_t size) : owner_(std::move(owner)) {
  view_.buf = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  view_.len = static_cast<Py_ssize_t>(size);
}

nb::tuple to_python(const wire::InodeT& inode) {
  return nb::make_tuple(client::posix_mode(inode), raw(inode.id), inode.links, inode.uid, inode.gid,
                        inode.length, inode.atime_ns, inode.mtime_ns, inode.ctime_ns,
                        inode.allocated_bytes, inode.seals.empty() ? 0 : inode.seals.front());
}

namespace {

nb::tuple find_cluster(const nb::bytes& cluster, const nb::bytes& key_file) {
  const auto options = client::find_cluster(from_python(cluster), from_python(key_file), {});
  if (!options) raise(options.error());
  return nb::make_tuple(to_python(fmt::to_string(fmt::join(options->meta_addresses, ","))),
                        to_python(options->key_file));
}

Connection connect(const nb::bytes& cluster, const nb::bytes& key_file,
                   std::optional<double> deadline_s, unsigned io_threads,
                   const nb::bytes& transport, const nb::bytes& rdma_devices) {
  auto options = client::find_cluster(from_python(cluster), from_python(key_file),
                                      {from_python(transport), from_python(rdma_devices)});
  if (!options) raise(options.error());
  const Result<client::CacheOptions> cache = options->cache.resolve();
  if (!cache) raise(cache.error());
  options->cache = *cache;
  options->io_threads = io_threads;
  if (deadline_s) {
    // Far enough for the client to refuse, and near enough not to overflow.
    const std::chrono::duration<double> deadline(std::min(*deadline_s, 1e9));
    options->deadline = std::chrono::ceil<Duration>(deadline);
  }
  return Connection(
      call([options](const Abandoned&) { return client::Client::connect(*options); }));
}

uint64_t cluster_id(const Connection& self) {
  return raw(call([self](const Abandoned&) { return self->status(); }).cluster);
}

// Ctrl-C does not interrupt this, so that the caller always knows what is registered.
void register_memory(const Connection& self, const Loan& loan) {
  const std::shared_ptr<client::Client>& client = self.share();
  Result<> outcome;
  {
    const nb::gil_scoped_release unlocked;
    outcome = client->register_memory(loan.bytes().span());
  }
  if (!outcome) raise(outcome.error());
}

void unregister_memory(const Connection& self, const Loan& loan) {
  const Result<> outcome = self->unregister_memory(loan.bytes().data());
  if (!outcome) raise(outcome.error());
}

uint32_t crc32(nb::handle loan, uint32_t seed) {
  const Buffer bytes = nb::cast<const Loan&>(loan).bytes();
  const auto compute = [=](const Abandoned&) -> Result<uint32_t> {
    return crc32_gzip_refl(seed, reinterpret_cast<const unsigned char*>(bytes.data()),
                           bytes.size());
  };
  // A little is done sooner than it is handed to another thread.
  return bytes.size() <= 256 * kib ? *compute(Abandoned{false}) : call(compute, loan);
}

void bind(nb::module_& module) {
  // What an abandoned call or a daemon thread still uses at exit is leaked on purpose.
  nb::set_leak_warnings(false);
  Py_AtExit(park_guarded_threads);

  nb::class_<Loan>(module, "Loan")
      .def(nb::init<nb::handle, bool>())
      .def(nb::init<nb::object, uintptr_t, size_t>())
      .def_prop_ro(
          "address",
          [](const Loan& self) { return reinterpret_cast<uintptr_t>(self.bytes().data()); })
      .def_prop_ro("size", [](const Loan& self) { return self.bytes().size(); });
  nb::class_<Connection> connection(module, "Connection");
  connection.def_prop_ro("is_inherited", &Connection::is_inherited)
      .def("cluster_id", cluster_id)
      .def("register_memory", register_memory)
      .def("unregister_memory", unregister_memory);
  bind_names(connection);
  bind_files(module, connection);
  bind_caches(module, connection);
  module.def("find_cluster", find_cluster);
  module.def("connect", connect, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("crc32", crc32);
}

}  // namespace
}  // namespace spate::python

NB_MODULE(_native, module) { spate::python::bind(module); }
