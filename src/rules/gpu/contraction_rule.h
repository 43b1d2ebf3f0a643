// The rule for a reduction with reuse: a tile for each block, whose operands pass through shared
// memory a slice at a time, and a smaller one in the registers of each thread or warp.
#pragma once

#include <optional>

#include "rules/cpu/reduction_rule.h"

namespace tw::gpu {

struct ContractionOptions {
  bool may_part = true;          ///< Whether the terms may be shared among blocks.
  bool may_use_matrices = true;  ///< Whether tensor cores may do the work.
};

/// A producer among the companions is computed as its tile is fetched if that is cheap, and is
/// otherwise left in its plain loops. A block that tensor cores should compute is only marked.
///
/// If the terms are better shared among blocks, it schedules nothing, and returns the new stage of
/// the partial results, in its plain loops.
std::optional<BlockRef> schedule_contraction(Script& script, const Stage& stage,
                                             const Companions& companions,
                                             ContractionOptions options);

}  // namespace tw::gpu
