// The numbers of the remote procedures. A number keeps its meaning for good.
#pragma once

#include <cstdint>

namespace spate::wire {

enum class Method : uint16_t {
  hello = 1,
  prove = 2,

  routing = 100,
  heartbeat = 101,
  status = 102,
  node = 103,
  table = 104,
  cache = 105,
  meta_heartbeat = 106,
  roll = 107,
  meters = 108,

  stat = 200,
  open = 201,
  grant = 202,
  make = 203,
  remove = 204,
  rename = 205,
  list = 206,
  change = 207,
  publish = 208,
  lease = 209,
  lock = 210,
  link = 211,
  allocate = 212,
  get_attribute = 213,
  set_attribute = 214,
  detach = 215,
  set_layout = 216,
  set_quota = 217,
  usage = 218,
  lookups = 219,
  seal = 220,
  find_seal = 221,
  bucket = 222,
  import_objects = 223,
  object = 224,
  sign = 225,
  peers = 226,
  token = 227,

  read = 300,
  write = 301,
  cut = 302,
  update = 303,
  version = 304,
  inventory = 305,
  fetch = 306,
  verify = 307,
  map = 308,
  load = 309,
  run_policy = 310,

  audit = 400,
  links = 401,
  names = 402,
  inspect = 403,
  copy = 404,

  cache_get = 500,
  cache_put = 501,
  cache_delete = 502,
  cache_stats = 503,

  peer_hello = 600,
  peer_read = 601,
};

// Specialised for each request type, to give its `method` and its `Reply`.
template <class Request>
struct Procedure;

template <Method Number, class ReplyType>
struct ProcedureIs {
  static constexpr Method method = Number;
  using Reply = ReplyType;
};

template <class Request>
using ReplyTo = typename Procedure<Request>::Reply;

}  // namespace spate::wire
