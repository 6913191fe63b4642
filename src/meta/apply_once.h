// Makes a request take effect once, however often it arrives or its commit goes unconfirmed.
#pragma once

#include <functional>

#include "base/buffer.h"
#include "kv/store.h"
#include "wire/meta.h"

namespace spate::meta {

// Runs `work`, which gives an encoded reply, and stores that with its writes. A repeat gets the
// same reply, or the same refusal. EALREADY if the client has since stopped waiting for it.
// `prefetch` announces what the work will read, before anything is.
Result<Buffer> apply_once(kv::Store& store, const wire::RequestId& id, wire::Method method,
                          const std::function<Result<Buffer>(kv::Transaction&)>& work,
                          const std::function<void(kv::Transaction&)>& prefetch = nullptr);

// The usual course of apply_once(), in a transaction that the caller commits. For a repeat or a
// refusal it gives EAGAIN, and leaves the request to apply_once().
Result<Buffer> apply_first_time(kv::Transaction& transaction, const wire::RequestId& id,
                                wire::Method method,
                                const std::function<Result<Buffer>(kv::Transaction&)>& work);

}  // namespace spate::meta
