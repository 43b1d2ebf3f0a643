// The rules for a processor. Each has a file of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/axis_loops.h"
#include "rules/cpu/row_group.h"
#include "rules/cpu/tasks.h"
#include "rules/rules.h"
#include "rules/scan_nest.h"
#include "rules/stage_graph.h"

namespace tw {

/// As `apply_rules`. It gives each stage to one of those below.
std::vector<std::string> apply_cpu_rules(Schedule& schedule, OnRefusal on_refusal,
                                         const std::optional<Panels>& panels, Ambition ambition);

// The rule that changes the arithmetic of a convolution.

/// Lets each 3 x 3 convolution with constant weights be direct or one of Winograd's forms, so that
/// a search races them. Under `strict` it does nothing, and tiles of 4 need `approximate`.
void rewrite_convolutions(Script& script);

// The rules for short axes.

/// Writes out the reductions of a few terms that do better as elementwise stages.
void expand_short_reductions(Script& script);

/// Stores an intermediate with a plane for each component where its stage computes them apart, or
/// for each place of a small window. Also makes such a copy of a tensor that is read many times
/// over.
void store_in_planes(Script& script);

// The rule that changes the arithmetic of a softmax.

/// Lets each softmax or log-sum-exp over long rows be plain or online, so that a search races them.
/// Under `strict` it does nothing.
void rewrite_softmaxes(Script& script);

// The rule that maps a sum of products onto a tensor intrinsic.

/// For each sum of products, decides on an intrinsic or none, brings the factors to its types and
/// marks the block for `rewrite_tensorize`. Without one, a factor that would be converted at each
/// of many uses gets a stage of its own.
void choose_intrinsics(Script& script);

// The rule for several tensors that are updated together, as an optimizer's are.

/// The elementwise stages, up to `last` and not `taken`, that follow one another and can change
/// their parameters in one pass. Empty unless there are several, and one is an `inout`.
std::vector<size_t> updates_ending_at(const Func& func, const StageGraph& graph, size_t last,
                                      const std::vector<bool>& taken);

/// Computes them all for one vector before the next, so that each tensor passes through memory
/// once.
void schedule_updates(Script& script, const StageGraph& graph, const std::vector<size_t>& updates);

// The rule that computes several stages together, a tile of rows at a time.

/// A result that reduces along the rows gets partial results for each task, which are combined in
/// order. Where a tile would outgrow the cache, its stages share passes along its columns in turn.
void schedule_rows(Script& script, const StageGraph& graph, const RowGroup& group);

// The rule for a stage that reduces: register tiles, cache tiles, packing, and a fused epilogue.

/// Schedules the companions too, wherever it decides to put them.
void schedule_reduction(Script& script, const Knowledge& knowledge, const Stage& stage,
                        const Setting& setting, const Companions& companions = {});
/// By that rule or, if it does not reduce, by `schedule_map`.
void schedule_stage(Script& script, const Knowledge& knowledge, const Stage& stage,
                    const Setting& setting);

// The rule for a stage that does not reduce: elementwise work, stencils, copies and transposes.

/// A formula of this many instructions takes longer than its operands take to come from memory.
constexpr double kLongFormula = 12;

/// The axis along which a stage's tensor is contiguous in memory, where a layout has changed it.
struct Contiguity {
  size_t axis;
  int64_t run = 0;  ///< If set, it is contiguous only in aligned runs of this many elements.
  Interleaving interleaving;  ///< Its elements may each be a few neighbours along another axis.
};

/// The cycles that one thread is expected to take.
double map_cycles(const Profile& profile);

/// A large output would only push other data out of the caches, after being read into them. `whole`
/// is the profile of all of the stage.
void decide_streaming(Script& script, const Stage& stage, const Profile& whole);

/// Vectorizes along the contiguous axis, through square tiles if a read has another, and unless the
/// stage is nested, shares the outer loops among the threads.
void schedule_map(Script& script, const Stage& stage, const Setting& setting,
                  std::optional<Contiguity> stored = std::nullopt);

// The rule for a stage whose subscripts pick the elements that it changes.

/// The scatter `last`, after those that are not `taken` and would gain from one pass with it: they
/// go over the same points into small targets, and read some of the same tensors.
std::vector<size_t> scatters_over_same_points(const StageGraph& graph, const Target& target,
                                              size_t last, const std::vector<bool>& taken);

/// Keeps each addressed axis inside the loops that its subscript uses, where lowering solves it,
/// and vectorizes a free last axis. Threads take free axes, or each a part of the target, or each
/// some of the terms and a private copy of the target. No two ever write one element.
///
/// Several `blocks` are over the same points, and come to share their loops. `producers` serve them
/// alone, and the last comes first. Returns those that it computes for a chunk of the terms at a
/// time.
std::vector<std::string> schedule_scatters(Script& script, const Knowledge& knowledge,
                                           const std::vector<BlockRef>& blocks,
                                           const std::vector<std::string>& producers);

// The rules for stages whose steps must follow one another: scans and sorts.

/// Threads take the free axes, and lanes one of those or else the work inside a step. Returns the
/// names of the producers and readers that it has computed inside the scan's loops.
std::vector<std::string> schedule_scan(Script& script, const StageGraph& graph,
                                       const ScanNest& nest);

/// Threads take the rows.
void schedule_sort(Script& script, const Stage& stage);

// The last resort on a processor, which asks nothing of the hardware model.

/// Leaves the stage in loops of its own. Threads take its outer axes and lanes its last, as far as
/// the primitives allow.
void schedule_plainly(Script& script, BlockRef block);

}  // namespace tw
