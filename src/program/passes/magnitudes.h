// What a pass must know of a constant's values before it moves a factor.
#pragma once

#include <optional>

#include "program/program.h"

namespace tw::program {

struct Magnitudes {
  double least;  ///< Of the elements that are not 0; infinite if all are.
  double most;   ///< NaN if any element is.
  /// Whether all have so few digits that products with whole numbers can be exact.
  bool are_round;
};

/// Nothing unless the op is a constant of `f32`.
std::optional<Magnitudes> magnitudes_of(const Op& op);

}  // namespace tw::program
