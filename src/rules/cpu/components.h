// Short axes: the components of a point, the channels of a pixel.
#pragma once

#include <cstdint>
#include <vector>

#include "rules/profile.h"
#include "rules/script.h"
#include "rules/stage.h"

namespace tw {

/// A row of this many vectors is long beside its two ends.
constexpr int64_t kLongRow = 4;

/// What the lanes of an elementwise stage with components take.
enum class LaneForm : uint8_t {
  across,  ///< The last axis, which leaves some of them idle.
  apart,   ///< The axis before the components, each of which has a vector of its own.
  joined,  ///< That axis and the components together, in the order of memory.
};

/// The forms that the stage can take, each with its cycles.
std::vector<Option> lane_forms(const Profile& profile);

/// The cycles of the form `apart`.
double cost_apart(const Profile& profile);

/// Whether a reduction treats all components alike, so that it need not tell them apart.
bool can_join(const Profile& profile);
/// Makes one axis of a reduction's components and the axis before them, if all its operands have
/// them so in memory. Its tiles are then no boxes, so nothing can be computed at them.
bool join_components(Script& script, Stage& stage);

}  // namespace tw
