// Random schedules.
#pragma once

#include <vector>

#include "differential/examine.h"
#include "support/random.h"

namespace tw::differential {

/// Applies a random sequence of primitives, or now and then takes a schedule from the search.
/// `steps` is what was applied so far, and if an exception escapes, the step that threw it.
/// A refusal that changes the schedule is such an exception, and so is reaching the try whose
/// number is `fatal_try`, counted from 1.
void draw_steps(Schedule& schedule, Random& random, std::vector<TraceStep>& steps, Tally& tally,
                int64_t fatal_try);

}  // namespace tw::differential
