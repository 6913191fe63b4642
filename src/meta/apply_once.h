// Makes a request take effect once, however often it arrives or its commit goes unconfirmed.
#pragma once

#include <functional>

#include "base/buffer.h"
#include "kv/store.h"
#include "wire/meta.h"

namespace spate::meta {

// Runs `work`, which gives an encoded reply, and stores that with its writes. A repeat gets the
// same reply, or the same refusal. EALREADY if the client has since stopped waiting for it.
Result<Buffer> apply_once(kv::Store& store, const wire::RequestId& id, wire::Method method,
                          const std::function<Result<Buffer>(kv::Transaction&)>& work);

}  // namespace spate::meta
