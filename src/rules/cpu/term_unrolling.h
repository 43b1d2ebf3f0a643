#pragma once

#include "rules/cpu/tiling_model.h"

namespace tw {

/// Takes the loops that are to be unrolled off the end of `terms`, which has one for each reduction
/// axis: short axes whole, or else a few steps of a long one.
Loops take_unrolled_terms(Script& script, const Stage& stage, const TilingModel& model,
                          const Tiling& tiling, Loops& terms);

}  // namespace tw
