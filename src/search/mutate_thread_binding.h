// Thread-binding mutation: another number of threads for one launch.
#pragma once

#include <optional>

#include "schedule/trace.h"
#include "support/random.h"

namespace tw {

/// Finds the categorical samples that size a split whose inner loop is bound to a `threadIdx` axis,
/// picks one of them evenly, and draws it again by the weights of its other values.
///
/// The new trace ends where postprocessing begins, since those steps depend on the old sizes.
/// Nothing if there is no such sample, or the one that is picked has no other value with weight.
std::optional<Trace> mutate_thread_binding(const Trace& trace, Random& random);

}  // namespace tw
