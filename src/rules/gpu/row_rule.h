// The rule for reductions that threads share, alone or fused with the stages around them: softmax,
// normalisations, products of a matrix and a vector, sums of rows or of columns.
#pragma once

#include "rules/gpu/row_group.h"

namespace tw::gpu {

// The next two return whether they changed the stages, which makes the graph and the group stale.

/// Inlines the members whose rows would not stay in their teams' registers.
bool inline_long_rows(Script& script, const StageGraph& graph, const RowGroup& group);
/// Adds stages that copy to those registers the rows that several members read, as far as they fit.
bool cache_rows(Script& script, const StageGraph& graph, const RowGroup& group);

void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group);

/// Cuts the group's long reduction into parts, each of which is a row of a new stage. Returns that
/// stage, in its plain loops.
BlockRef factor_rows(Script& script, const StageGraph& graph, const RowGroup& group);

/// Makes a stage of the partial results over runs of `length` along a reduction axis.
BlockRef factor_axis(Script& script, const Stage& stage, size_t axis, int64_t length);

}  // namespace tw::gpu
