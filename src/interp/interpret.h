// The checking interpreter: the reference that everything else is compared with.
#pragma once

#include <cstdint>
#include <span>

#include "ir/func.h"
#include "tilewright/tensor.h"

namespace tw {

/// Runs a function of scalar loops and blocks, scheduled or not, on one tensor for each parameter
/// and one value for each open size. An intermediate lives in its `Allocate` or, without one, for
/// the whole call.
///
/// A failed `CheckedIndex` is an `Error`. What only a faulty compiler could cause is an
/// `InternalError`: an access out of bounds, a read of an element never written, an output left
/// unwritten, an old value read too late, or a race between the iterations of a parallel,
/// vectorized or bound loop.
void interpret(const Func& func, std::span<const TensorView> tensors,
               std::span<const int64_t> sizes = {});

}  // namespace tw
