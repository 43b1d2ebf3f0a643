// Random numbers, each a hash of the call's seed and of its own position. So they are the same
// under any schedule and on any number of threads.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

// These give `f32` or `f64`. Calls of them, and trips of a loop, draw apart.

/// From 0 up to 1. `stream` is any further number that the draws should depend on.
Buffer uniform(Builder& b, DType type, const Dims& shape, uint64_t stream);
/// With a mean of 0 and a deviation of 1.
Buffer normal(Builder& b, DType type, const Dims& shape, uint64_t stream);

}  // namespace tw::ops
