// What a reduction needs if its bounds are read from a tensor.
#pragma once

#include <optional>

#include "rules/stage.h"

namespace tw {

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

}  // namespace tw
