// The procedures and limits of sealed trees.
#pragma once

#include "wire/meta.h"
#include "wire/seal_generated.h"

namespace spate::wire {

template <>
struct Procedure<FindSealRequestT> : ProcedureIs<Method::find_seal, FindSealReplyT> {};

}  // namespace spate::wire
