// The rule that computes several stages together, a tile of rows at a time, so that what passes
// between them stays in cache: softmax, normalisation, attention, their gradients, pipelines of
// stencils.
#pragma once

#include "rules/cpu/row_group.h"

namespace tw {

/// A result that reduces along the rows gets partial results for each task, which are combined in
/// order. Where a tile would outgrow the cache, its stages share passes along its columns in turn.
void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group);

}  // namespace tw
