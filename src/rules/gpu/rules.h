// The rules for a GPU. Each has a file of its own.
#pragma once

#include <optional>

#include "rules/gpu/row_group.h"
#include "rules/gpu/steps.h"
#include "rules/rules.h"

namespace tw::gpu {

/// As `apply_rules`. Each nest that it leaves is one launch, by one of the rules below.
void apply_gpu_rules(Schedule& schedule, Ambition ambition);

// The rules for scatters, scans, sorts and ragged rows. One thread makes all the writes to an
// element, in order and with no atomic operation, so every call gives the same bits.

/// Gives a launch to each such stage, and leaves the others as they are.
void launch_ordered_stages(Script& script);

// The rule for a reduction with reuse: a tile for each block, whose operands pass through shared
// memory a slice at a time, and a smaller one in the registers of each thread or warp.

struct ContractionOptions {
  bool may_part = true;          ///< Whether the terms may be shared among blocks.
  bool may_use_matrices = true;  ///< Whether tensor cores may do the work.
};

/// A producer among the companions is computed as its tile is fetched if that is cheap, and is
/// otherwise left in its plain loops. A block that tensor cores should compute is only marked.
///
/// If the terms are better shared among blocks, it schedules nothing, and returns the new stage of
/// the partial results, in its plain loops.
std::optional<BlockRef> schedule_contraction(Script& script, const Stage& stage,
                                             const Companions& companions,
                                             ContractionOptions options);

// The rule for reductions that threads share, alone or fused with the stages around them: softmax,
// normalisations, products of a matrix and a vector, sums of rows or of columns.

// The next two return whether they changed the stages, which makes the graph and the group stale.

/// Inlines the members whose rows would not stay in their teams' registers.
bool inline_long_rows(Script& script, const StageGraph& graph, const RowGroup& group);
/// Adds stages that copy to those registers the rows that several members read, as far as they fit.
bool cache_rows(Script& script, const StageGraph& graph, const RowGroup& group);

void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group);

/// Cuts the group's long reduction into parts, each of which is a row of a new stage. Returns that
/// stage, in its plain loops.
BlockRef factor_rows(Script& script, const StageGraph& graph, const RowGroup& group);

// The rules in which no two threads share the work on one element.

/// Gives each thread a few elements, whole vectors where they are aligned. `reduction` is one that
/// the stage reads one element to one, and is computed by the same threads.
void schedule_elements(Script& script, const Stage& stage, std::optional<BlockRef> reduction);

/// Where a read is contiguous along another axis, transposes tiles in shared memory, so that both
/// the loads and the stores are coalesced. Returns false, having done nothing, for any other stage.
bool schedule_transpose(Script& script, const Stage& stage);

/// One element for each thread, and no decision. Any stage in its plain loops can take it.
void bind_plainly(Script& script, const Stage& stage);

}  // namespace tw::gpu
