// A term that counts only where `(i - r) % 2 == 0`, as in a transposed convolution, is taken or
// passed over alike by all the results of one phase of `i`.
#pragma once

#include "search/rules/stage.h"

namespace tw {

/// Splits the phase off each spatial axis under such a condition. The
/// stage's loops and profile are then those of one phase.
void split_phases(Script& script, Stage& stage);

}  // namespace tw
