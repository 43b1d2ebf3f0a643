// The copies of a tiled reduction's operands: which are made, where, and in what layout.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/cpu/intrinsic_rule.h"
#include "rules/cpu/tiling_model.h"

namespace tw {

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
