// The rules in which no two threads share the work on one element.
#pragma once

#include <optional>

#include "rules/gpu/steps.h"

namespace tw::gpu {

/// Gives each thread a few elements, whole vectors where they are aligned. `reduction` is one that
/// the stage reads one element to one, and is computed by the same threads.
void schedule_elements(Script& script, const Stage& stage, std::optional<BlockRef> reduction);

/// Where a stage reads across its own grain, turns tiles in shared memory, so that both the loads
/// and the stores are coalesced. Returns false, having done nothing, for any other stage.
bool schedule_transpose(Script& script, const Stage& stage);

/// One element for each thread, and no decision. Any stage in its plain loops can take it.
void bind_plainly(Script& script, const Stage& stage);

}  // namespace tw::gpu
