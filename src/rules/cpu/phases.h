// A term that counts only where `(i - r) % 2 == 0`, as in a transposed convolution, is taken or
// passed over alike by all the results of one phase of `i`.
#pragma once

#include "rules/stage.h"

namespace tw {

/// Makes the stage's profile that of one phase, and gives each axis's number of phases.
PerAxis take_one_phase(Script& script, Stage& stage);

}  // namespace tw
