// libfabric, loaded when it is first needed, and owners for its objects. Thread-safe.
#pragma once

#include <memory>
#include <string_view>
#include <tuple>

#include "base/result.h"

// Its headers define macros with common names, so only this folder's sources include them.
// NOLINTBEGIN(readability-identifier-naming)
struct fi_fabric_attr;
struct fi_info;
struct fid;
struct fid_cq;
struct fid_domain;
struct fid_ep;
struct fid_eq;
struct fid_fabric;
struct fid_mr;
struct fid_pep;
// NOLINTEND(readability-identifier-naming)

namespace spate::io::rdma {

using Info = std::shared_ptr<fi_info>;

// Its calls that are symbols. All others go through the objects that these make.
class Library {
 public:
  // May take a second. Fails if is_inherited().
  static Result<const Library*> load();
  // Whether this process was forked from one that had loaded it. Its devices are then the parent's.
  static bool is_inherited();

  // What `provider` has for connections with messages and one-sided transfers. May be null.
  Result<Info> find(const std::string& provider) const;
  Result<std::shared_ptr<fid_fabric>> open_fabric(const fi_info& info) const;
  Info adopt(fi_info* info) const { return {info, freeinfo_}; }
  // Of one entry, without those that follow it.
  Info copy(const fi_info& info) const;

  // Whether a fork() leaves this process's pinned pages with it. If not, a device would go on
  // writing to the child's.
  bool keeps_pins_across_fork() const;

  std::string text_of(int64_t status) const;

 private:
  Result<> start();

  int (*getinfo_)(uint32_t, const char*, const char*, uint64_t, const fi_info*,
                  fi_info**) = nullptr;
  void (*freeinfo_)(fi_info*) = nullptr;
  fi_info* (*dupinfo_)(const fi_info*) = nullptr;
  int (*fabric_)(fi_fabric_attr*, fid_fabric**, void*) = nullptr;
  const char* (*strerror_)(int) = nullptr;
  int (*fork_status_)() = nullptr;
};

// Turns the result of a libfabric call into ENOTCONN, "cannot <action>: <cause>".
Result<> check(int64_t status, std::string_view action);

void close_object(fid* object);

// Closes `object` once its last owner has gone, and keeps `parents` open until then.
template <class Object, class... Parents>
std::shared_ptr<Object> own(Object* object, Parents... parents) {
  return {object, [parents = std::tuple(std::move(parents)...)](Object* unused) mutable {
            close_object(&unused->fid);
            parents = {};
          }};
}

}  // namespace spate::io::rdma
