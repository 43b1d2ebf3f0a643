// The rule that maps a sum of products onto a tensor intrinsic.
#pragma once

#include <optional>

#include "rules/stage.h"

namespace tw {

/// For each sum of products, decides on an intrinsic or none, brings the factors to its types and
/// marks the block for `rewrite_tensorize`. Without one, a factor that would be converted at each
/// of many uses gets a stage of its own.
void choose_intrinsics(Script& script);

/// The terms that one instruction takes for each result.
struct TermGroup {
  size_t axis;
  int64_t size;
  LoopRef loop;     ///< Over the terms of one group.
  int64_t columns;  ///< The instruction's extent along the vector axis.
};

/// If the stage is marked, cuts a reduction axis into groups. The stage's loop and profile then
/// count whole groups, so that it can be tiled as if a group were one wide element.
std::optional<TermGroup> group_terms(Script& script, Stage& stage);

}  // namespace tw
