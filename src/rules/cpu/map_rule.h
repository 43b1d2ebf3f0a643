// The rule for a stage that does not reduce: elementwise work, stencils, copies and transposes.
#pragma once

#include "rules/stage.h"

namespace tw {

/// A formula of this many instructions takes longer than its operands take to come from memory.
constexpr double kLongFormula = 12;

/// The axis along which a stage's tensor is contiguous in memory, where a layout has changed it.
struct Grain {
  size_t axis;
  int64_t run = 0;  ///< If set, it is contiguous only in aligned runs of this many elements.
  Interleaving interleaving;  ///< Its elements may each be a few neighbours along another axis.
};

/// The cycles that one thread is expected to take.
double map_cycles(const Profile& profile);

/// Vectorizes along the grain, through square tiles if a read lies across it, and unless the stage
/// is nested, shares the outer loops among the threads.
void schedule_map(Script& script, const Stage& stage, const Setting& setting,
                  std::optional<Grain> grain = std::nullopt);

}  // namespace tw
