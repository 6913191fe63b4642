// The procedures and limits of sealed trees.
#pragma once

#include "wire/meta.h"
#include "wire/seal_generated.h"

namespace spate::wire {

inline constexpr size_t max_seals_of_inode = 64;

template <>
struct Procedure<SealRequestT> : ProcedureIs<Method::seal, SealReplyT> {};
template <>
struct Procedure<FindSealRequestT> : ProcedureIs<Method::find_seal, FindSealReplyT> {};

}  // namespace spate::wire
