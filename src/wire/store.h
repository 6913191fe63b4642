// The procedure by which a meta server gives out a copy of its store.
#pragma once

#include "wire/method.h"
#include "wire/store_generated.h"

namespace spate::wire {

template <>
struct Procedure<CopyRequestT> : ProcedureIs<Method::copy, CopyReplyT> {};

}  // namespace spate::wire
