// The rules for a GPU. Each has a file of its own.
#pragma once

#include <optional>

#include "rules/gpu/row_group.h"
#include "rules/gpu/steps.h"
#include "rules/gpu/tile_model.h"
#include "rules/rules.h"

namespace tw::gpu {

/// As `apply_rules`. Each nest that it leaves is one launch, by one of the rules below.
void apply_gpu_rules(Schedule& schedule, Ambition ambition);

// The rules for scatters, scans, sorts and ragged rows. One thread makes all the writes to an
// element, in order and with no atomic operation, so every call gives the same bits.

/// Gives a launch to each such stage, and leaves the others as they are.
void launch_ordered_stages(Script& script);

// The steps that bring a contraction onto tensor cores.

/// Gives a contraction narrow copies of factors that are narrow floats in all but type, as a padded
/// `f16` tensor is, so that tensor cores can take them.
void narrow_factors(Script& script);

/// The instruction of the device's tensor cores, and the axes, that would do a stage's work with
/// the least padding, among those that so many `lanes` run. Nothing if none computes its term, or
/// its axes are too short to gain.
std::optional<MatrixUse> match_matrix(const Script& script, const Stage& stage, int64_t lanes);

/// Tensor cores load bytes well only where the terms are adjacent. If an operand's are not, this
/// may add a stage that transposes it, and returns that. A constant is then transposed only once.
std::optional<BlockRef> transpose_operand(Script& script, const Knowledge& knowledge,
                                          const Stage& stage);

// The rule for a reduction with reuse: a tile for each block, whose operands pass through shared
// memory a slice at a time, and a smaller one in the registers of each thread or warp.

/// A producer among the companions is computed as its tile is fetched if that is cheap, and is
/// otherwise left in its plain loops. A block that tensor cores should compute is only marked.
///
/// If the terms `may_part` and are better shared among blocks, it schedules nothing, and returns
/// the new stage of the partial results, in its plain loops.
std::optional<BlockRef> schedule_contraction(Script& script, const Stage& stage,
                                             const Companions& companions, Ambition ambition,
                                             bool may_part);

// The rule for a softmax between products, as in attention: a block keeps the running sums of a
// tile of rows in registers, and goes through the terms a block of them at a time.

/// Gives one launch to each such softmax with its scores and its sums, and no table of the scores
/// is stored. Where the rows are few, blocks share each of them, and leave their results to be
/// combined.
void launch_softmaxes(Script& script, Ambition ambition);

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
