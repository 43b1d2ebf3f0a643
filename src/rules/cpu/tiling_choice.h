#pragma once

#include "rules/cpu/tiling_model.h"

namespace tw {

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

}  // namespace tw
