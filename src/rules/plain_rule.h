// The last resort on a processor, which asks nothing of the hardware model.
#pragma once

#include "rules/stage.h"

namespace tw {

/// Leaves the stage in loops of its own. Threads take its outer axes and lanes its last, as far as
/// the primitives allow.
void schedule_plainly(Script& script, BlockRef block);

}  // namespace tw
