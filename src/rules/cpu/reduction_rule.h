// The rule for a stage that reduces: register tiles, cache tiles, packing, and a fused epilogue.
#pragma once

#include <optional>
#include <vector>

#include "rules/stage.h"

namespace tw {

/// The elementwise stages that may be computed inside the reduction's loops.
struct Companions {
  std::optional<BlockRef> epilogue;  ///< It reads the result one element to one.
  std::vector<BlockRef> producers;   ///< Only the reduction reads them.
};

/// Schedules the companions too, wherever it decides to put them.
void schedule_reduction(Script& script, const Knowledge& knowledge, const Stage& stage,
                        const Setting& setting, const Companions& companions = {});

}  // namespace tw
