// KV caches, and the keys of pages.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "handles.h"
#include "kvcache/cache.h"
#include "kvcache/keys.h"

namespace spate::python {
namespace {

// A value that keeps growing between being measured and being read is at last a miss.
constexpr int max_get_rounds = 3;

struct Attachment {
  Connection connection;  // Outlives the cache.
  std::unique_ptr<kvcache::Cache> cache;
};

using OpenCache = Handle<Attachment>;

// The caller's mistakes are ValueErrors.
template <class T>
T value_of(Result<T> outcome) {
  if (outcome) return *std::move(outcome);
  if (outcome.error().code != EINVAL) raise(outcome.error());
  PyErr_SetObject(PyExc_ValueError, os_error(outcome.error()).attr("strerror").ptr());
  throw nb::python_error();
}

template <class Work>
auto call_checked(Work work, nb::handle lent = {}) {
  using Outcome = std::invoke_result_t<Work, const Abandoned&>;
  auto wrapped = [work = std::move(work)](const Abandoned& abandoned) mutable {
    return Result<Outcome>(std::in_place, work(abandoned));
  };
  return value_of(call(std::move(wrapped), lent));
}

// Runs `work` on the cache, with a copy of the keys that outlasts an interruption.
template <class Work>
auto call_with_keys(const OpenCache& self, const std::vector<nb::bytes>& keys, Work work,
                    nb::handle lent = {}) {
  std::vector<std::string> copies;
  copies.reserve(keys.size());
  for (const nb::bytes& key : keys) copies.push_back(from_python(key));
  return call_checked(
      [self, copies = std::move(copies), work = std::move(work)](const Abandoned& abandoned) {
        const std::vector<std::string_view> views(copies.begin(), copies.end());
        return work(*self->cache, views, abandoned);
      },
      lent);
}

std::vector<Buffer> bytes_of(const nb::list& loans, size_t count) {
  std::vector<Buffer> buffers;
  for (const nb::handle loan : loans) buffers.push_back(nb::cast<const Loan&>(loan).bytes());
  if (buffers.size() != count) throw nb::value_error("there must be one buffer for each key");
  return buffers;
}

// Far enough to be refused, and near enough not to overflow.
Duration from_seconds(double seconds) {
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(seconds, 1e9)));
}

void open_cache(const Connection& self, const nb::bytes& name, bool create, uint64_t capacity_bytes,
                std::optional<double> ttl_s, uint32_t replicas) {
  kvcache::Settings settings{
      .create = create, .capacity_bytes = capacity_bytes, .replicas = replicas};
  if (ttl_s) settings.ttl = from_seconds(*ttl_s);
  call_checked([self, name = from_python(name), settings](const Abandoned&) {
    return kvcache::Cache::provide(*self.share(), name, settings);
  });
}

OpenCache attach_cache(const Connection& self, const nb::bytes& name, double timeout_s) {
  auto cache =
      value_of(kvcache::Cache::attach(*self.share(), from_python(name), from_seconds(timeout_s)));
  return OpenCache(std::make_unique<Attachment>(self, std::move(cache)));
}

void drop_cache(const Connection& self, const nb::bytes& name) {
  call([self, name = from_python(name)](const Abandoned&) {
    return kvcache::Cache::drop(*self.share(), name);
  });
}

nb::list put_values(const OpenCache& self, const std::vector<nb::bytes>& keys,
                    const nb::list& loans) {
  const auto put = [values = bytes_of(loans, keys.size())](
                       kvcache::Cache& cache, kvcache::Keys views, const Abandoned& abandoned) {
    return cache.put(views, values, &abandoned);
  };
  nb::list stored;
  for (const Result<>& outcome : call_with_keys(self, keys, put, loans)) {
    stored.append(outcome.has_value());
  }
  return stored;
}

std::vector<uint32_t> get_buffers(const OpenCache& self, const std::vector<nb::bytes>& keys,
                                  std::vector<Buffer> into, nb::handle lent) {
  auto get = [into = std::move(into)](kvcache::Cache& cache, kvcache::Keys views,
                                      const Abandoned& abandoned) {
    return cache.get(views, into, &abandoned);
  };
  return call_with_keys(self, keys, std::move(get), lent);
}

std::vector<uint32_t> get_into(const OpenCache& self, const std::vector<nb::bytes>& keys,
                               const nb::list& loans) {
  return get_buffers(self, keys, bytes_of(loans, keys.size()), loans);
}

std::vector<uint32_t> value_sizes(const OpenCache& self, const std::vector<nb::bytes>& keys) {
  return call_with_keys(self, keys,
                        [](kvcache::Cache& cache, kvcache::Keys views, const Abandoned&) {
                          return cache.sizes(views);
                        });
}

// Values are measured first, so that each is read straight into its bytes object.
nb::list get_values(const OpenCache& self, const std::vector<nb::bytes>& keys) {
  std::vector<uint32_t> lengths = value_sizes(self, keys);
  self->cache->count_misses(std::ranges::count(lengths, 0U));
  nb::list values;
  for (size_t i = 0; i < keys.size(); ++i) values.append(nb::none());
  for (int round = 0; round < max_get_rounds; ++round) {
    std::vector<size_t> indexes;
    std::vector<nb::bytes> wanted;
    std::vector<Buffer> into;
    nb::list targets;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (lengths[i] == 0) continue;
      const nb::object target = nb::steal(PyBytes_FromStringAndSize(nullptr, lengths[i]));
      if (!target) throw nb::python_error();
      indexes.push_back(i);
      wanted.push_back(keys[i]);
      into.push_back(Buffer::borrow(PyBytes_AsString(target.ptr()), lengths[i]));
      targets.append(target);
    }
    if (indexes.empty()) break;
    const std::vector<uint32_t> found = get_buffers(self, wanted, std::move(into), targets);
    for (size_t j = 0; j < found.size(); ++j) {
      const auto target = nb::borrow<nb::bytes>(targets[j]);
      const bool has_grown = found[j] > target.size();
      lengths[indexes[j]] = has_grown ? found[j] : 0;
      if (found[j] == 0 || has_grown) continue;
      values[indexes[j]] = found[j] == target.size() ? target : nb::bytes(target.data(), found[j]);
    }
  }
  return values;
}

size_t match_prefix(const OpenCache& self, const std::vector<nb::bytes>& keys) {
  return call_with_keys(self, keys,
                        [](kvcache::Cache& cache, kvcache::Keys views, const Abandoned&) {
                          return cache.match_prefix(views);
                        });
}

size_t delete_keys(const OpenCache& self, const std::vector<nb::bytes>& keys) {
  return call_with_keys(self, keys,
                        [](kvcache::Cache& cache, kvcache::Keys views, const Abandoned& abandoned) {
                          return cache.remove(views, &abandoned);
                        });
}

nb::dict cache_stats(const OpenCache& self) {
  const kvcache::Stats stats = call([self](const Abandoned&) { return self->cache->stats(); });
  nb::dict all;
  all["capacity_bytes"] = stats.settings.capacity_bytes;
  all["ttl_s"] = nb::none();
  if (stats.settings.ttl_ms != 0) all["ttl_s"] = to_seconds(stats.settings.ttl_ms * 1ms);
  all["replicas"] = stats.settings.replicas;
  all["disks"] = stats.disks;
  all["unreachable_disks"] = stats.problems.size();
  all["hit_rate"] = stats.tally.hit_rate();
  for (const auto& [name, count] : stats.tally.named_counts()) all[name] = count;
  for (const auto& [name, histogram] : stats.tally.named_histograms()) {
    const nb::dict summary;
    for (const auto& [figure, number] : histogram->summary()) summary[figure] = number;
    all[name] = summary;
  }
  return all;
}

nb::bytes page_keys(const nb::bytes& packed_tokens, const nb::bytes& model, const nb::bytes& dtype,
                    uint32_t page_tokens, uint32_t rank, uint32_t world_size,
                    const nb::bytes& salt) {
  std::vector<int64_t> tokens(packed_tokens.size() / sizeof(int64_t));
  std::copy_n(packed_tokens.c_str(), tokens.size() * sizeof(int64_t),
              reinterpret_cast<char*>(tokens.data()));
  return to_python(value_of(kvcache::page_keys(
      {from_python(model), from_python(dtype), page_tokens, rank, world_size, from_python(salt)},
      tokens)));
}

}  // namespace

void bind_caches(nb::module_& module, nb::class_<Connection>& connection) {
  nb::class_<OpenCache>(module, "Cache")
      .def_prop_ro("is_inherited", &OpenCache::is_inherited)
      .def("put", put_values)
      .def("get", get_values)
      .def("get_into", get_into)
      .def("sizes", value_sizes)
      .def("match_prefix", match_prefix)
      .def("delete", delete_keys)
      .def("stats", cache_stats);
  connection
      .def("open_cache", open_cache, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("attach_cache", attach_cache)
      .def("drop_cache", drop_cache);
  module.def("page_keys", page_keys);
  module.def("parse_size",
             [](const nb::bytes& text) { return value_of(parse_size(from_python(text))); });
}

}  // namespace spate::python
