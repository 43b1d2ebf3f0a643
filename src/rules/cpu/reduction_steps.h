// The steps of the reduction rule, in the order that it takes them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rules/cpu/tiling_model.h"

namespace tw {

// What a reduction needs if its bounds are read from a tensor.

struct RaggedRow {
  /// One row of the reduction, with the extents that it is likely to have, still to be tiled.
  /// Nothing if its loops are final.
  std::optional<Stage> stage;
  Setting setting;
  bool has_rows = false;  ///< Whether the bounds differ from one result to another.
};

/// Rows whose bounds differ cannot share a tile, so this takes them one at a time. The pool hands
/// them out as its workers run dry, which evens out their lengths. Nothing for any other reduction.
std::optional<RaggedRow> take_ragged_rows(Script& script, const Stage& stage,
                                          const Setting& setting);

// A term that counts only where `(i - r) % 2 == 0`, as in a transposed convolution, is taken or
// passed over alike by all the results of one phase of `i`.

/// Makes the stage's profile that of one phase, and gives each axis's number of phases.
PerAxis take_one_phase(Script& script, Stage& stage);

/// The terms that one instruction takes for each result.
struct TermGroup {
  size_t axis;
  int64_t size;  ///< How many of them must lie side by side in the operand that gives the vectors.
  LoopRef loop;  ///< Over the terms of one group.
  int64_t columns;  ///< The instruction's extent along the vector axis.
};

/// If the stage is marked, cuts a reduction axis into groups. The stage's loop and profile then
/// count whole groups, so that it can be tiled as if a group were one wide element.
std::optional<TermGroup> group_terms(Script& script, Stage& stage);

/// Tile registers take their two operands in different layouts. So this marks the stage with the
/// intrinsic whose types suit `loops`: those of its rows, its columns and its terms.
void orient_tiles(Script& script, BlockRef stage, const Loops& loops);

/// A tiling, and the sampling steps that decided it.
struct TilingChoice {
  using Field = int64_t Tiling::*;

  Tiling tiling;
  std::vector<std::pair<Field, Decided>> samples;

  /// One of the tiling's numbers, linked to its sample if it has one.
  Decided operator[](Field field) const;
};

/// Samples each number of a tiling in turn. The weights come from the model's cost with the
/// undecided ones at their best, so a changed decision pulls the later defaults along with it.
TilingChoice choose_tiling(Script& script, const Stage& stage, const Setting& setting,
                           const TilingModel& model);

/// Takes the loops that are to be unrolled off the end of `terms`, which has one for each reduction
/// axis: short axes whole, or else a few steps of a long one.
Loops take_unrolled_terms(Script& script, const Stage& stage, const TilingModel& model,
                          const Tiling& tiling, Loops& terms);

// The copies of a tiled reduction's operands: which are made, where, and in what layout.

/// A reduction whose loops are already in their final order.
struct TiledReduction {
  const Stage& stage;
  const TilingModel& model;
  const Tiling& tiling;
  const Setting& setting;
  std::optional<TermGroup> group;
  std::optional<LoopRef> task;   ///< The loop of which one iteration is a task, if there is one.
  std::optional<LoopRef> slice;  ///< The same for one slice of one task.
  Setting inside;                ///< Of a stage that is computed in either.
};

/// The names of the copies that a prefetch may be for.
struct Packed {
  std::string streamed;                   ///< The one that is read as vectors, if any.
  std::map<size_t, std::string> weights;  ///< Those of constants, by the number of the read.
};

/// Packs the operands as the tiling says, and schedules the `producers`, which only this stage
/// reads.
Packed pack_operands(Script& script, const TiledReduction& reduction,
                     std::vector<BlockRef> producers);

}  // namespace tw
