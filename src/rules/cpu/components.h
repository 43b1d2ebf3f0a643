// Short axes: the components of a point, the channels of a pixel, the terms of a small sum.
#pragma once

#include <cstdint>
#include <vector>

#include "rules/profile.h"
#include "rules/script.h"
#include "rules/stage.h"

namespace tw {

/// What the lanes of an elementwise stage with components take.
enum class LaneForm : uint8_t {
  across,  ///< The last axis, which leaves some of them idle.
  apart,   ///< The axis before the components, each of which has a vector of its own.
  joined,  ///< That axis and the components together, in the order of memory.
};

/// The forms that the stage can take, each with its cycles.
std::vector<Option> lane_forms(const Profile& profile);

/// Makes one axis of a reduction's components and the axis before them, if all its operands have
/// them so in memory. Its tiles are then no boxes, so nothing can be computed at them.
bool join_components(Script& script, Stage& stage);

/// Writes out the reductions of a few terms that do better as elementwise stages.
void expand_short_reductions(Script& script);

/// Stores an intermediate with a plane for each component where its stage computes them apart, or
/// for each place of a small window. Also makes such a copy of a tensor that is read many times
/// over.
void store_in_planes(Script& script);

}  // namespace tw
