// The objects that Python holds: connections, open files and borrowed memory.
#pragma once

#include <memory>
#include <string>

#include "calls.h"
#include "client/client.h"

namespace spate::python {

// Shares a part of the client. A forked child has none of the client's threads, and finds its locks
// in any state, so it leaks what it inherited.
template <class T>
class Handle {
 public:
  explicit Handle(std::unique_ptr<T> object)
      : object_(object.release(), [depth = depth_](T* unused) {
          if (depth == fork_depth()) delete unused;
        }) {}

  bool is_inherited() const { return depth_ != fork_depth(); }

  // Python replaces inherited handles between calls, so this raises only if a signal handler forks.
  T* operator->() const { return share().get(); }
  const std::shared_ptr<T>& share() const {
    if (is_inherited()) throw std::runtime_error("the connection belongs to the parent process");
    return object_;
  }

 private:
  unsigned depth_ = fork_depth();
  std::shared_ptr<T> object_;
};

using Connection = Handle<client::Client>;

struct Opening {
  Connection connection;  // Outlives the file.
  std::shared_ptr<client::File> file;
};

using OpenFile = Handle<Opening>;

// Contiguous memory of a Python object's, which stays in place while this lives.
class Loan {
 public:
  Loan(nb::handle exporter, bool writable);
  Loan(nb::object owner, uintptr_t address, size_t size);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { PyBuffer_Release(&view_); }

  Buffer bytes() const { return Buffer::borrow(view_.buf, view_.len); }

 private:
  nb::object owner_;
  Py_buffer view_{};
};

inline std::string from_python(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes to_python(const std::string& text) { return nb::bytes(text.data(), text.size()); }
// As `Inode` in _native.pyi.
nb::tuple to_python(const wire::InodeT& inode);

void bind_names(nb::class_<Connection>& connection);
void bind_caches(nb::module_& module, nb::class_<Connection>& connection);
void bind_files(nb::module_& module, nb::class_<Connection>& connection);

}  // namespace spate::python
