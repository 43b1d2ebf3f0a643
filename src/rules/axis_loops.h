// The axes of a scatter, whose loops need not be in their order.
#pragma once

#include <vector>

#include "analysis/conditions.h"
#include "rules/stage.h"

namespace tw {

/// Each kind is in the order of its loops.
struct ScatterAxes {
  /// The stage must be in its plain loops.
  ScatterAxes(Script& script, BlockRef block);

  Stage stage;                ///< With its loops in the order of the axes.
  std::vector<size_t> order;  ///< All the axes.

  std::vector<size_t> addressed;  ///< A subscript picks one value of each.
  std::vector<size_t> terms;
  std::vector<size_t> free;     ///< The other spatial axes, less those that a bound confines.
  std::vector<size_t> sources;  ///< What the subscripts and the bounds depend on.
  double work = 1;              ///< The points that do anything.
};

/// How many values of a ragged axis are likely to be taken. `limits` are those of its stage.
int64_t typical_terms(const Profile& profile, const std::vector<Limit>& limits, size_t axis);

}  // namespace tw
