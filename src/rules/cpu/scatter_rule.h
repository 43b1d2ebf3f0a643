// The rule for a stage whose subscripts pick the elements that it changes.
#pragma once

#include "rules/stage.h"

namespace tw {

/// Keeps each addressed axis inside the loops that its subscript uses, where lowering solves it,
/// and vectorizes a free last axis. Threads take free axes, or each a part of the target, or each
/// some of the terms and a private copy of the target. No two ever write one element.
void schedule_scatter(Script& script, BlockRef block);

}  // namespace tw
